#!/usr/bin/env python3
"""Time each command, and each stage kind that needs no server, on a small simulated input and on a large one.

    python benches/commands.py target/release/mlflow-iot [--only commands,kinds]

The exit status is 1 when a cost grows faster than its input. It needs what pipeline.py needs.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pipeline import ROOT, Bench, Figure, example, main

GROWTH, LEEWAY = 10, 2
COMMANDS = [
    "--help",
    "completions bash",
    "stages",
    "datasets list",
    "check simulated.toml",
    "graph simulated.toml",
    "deploy simulated.toml --to compose",
    "datasets export simulated.toml --to rows.csv",
    "init --from rows.csv",
    "check pipeline.toml",
    "run pipeline.toml --out run",
    "report run",
    "tap run presence/evaluator --port results",
    "predict MODEL --data rows.csv --to predictions.csv",
    "export MODEL --to model.onnx",
    "train rows.csv --label occupancy --model boost",
    "compare pipeline.toml --repeats 2 --out comparison",
]


def command_seconds(binary: Path, folder: Path, days: int) -> Iterator[float]:
    folder.mkdir()
    (folder / "simulated.toml").write_text(example("pipeline", f"simulator = {{ houses = 1, days = {days} }}"))
    for command in COMMANDS:
        model = next(folder.glob("run/models/houses/*"), "")
        words: list[str | Path] = [binary, *(model if word == "MODEL" else word for word in command.split())]
        began = time.perf_counter()
        done = subprocess.run(words, cwd=folder, check=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if done.returncode != 0:
            sys.exit(f"{command}: {done.stderr.decode()}")
        yield time.perf_counter() - began


def commands(bench: Bench) -> Iterator[Figure]:
    small, large = (list(command_seconds(bench.binary, bench.scratch / str(days), days)) for days in [4, 4 * GROWTH])
    for command, least, most in zip(COMMANDS, small, large, strict=True):
        yield Figure(f"{command[:36]}: 4 days, s", least)
        yield Figure(f"{command[:36]}: 40 days, s", most, most=LEEWAY * GROWTH * least)


def kind_seconds(bench: Bench, records: int) -> dict[str, float]:
    """The CPU seconds of each stage of the conformance suite, with its links."""
    chance = random.Random(1)
    for name in "ab":
        readings = (
            {"time": 1_700_000_000 + at, "room": f"room-{chance.randrange(20)}", "id": at, "v": chance.gauss(1, 1)}
            | {"own": 1_700_000_000 + at - chance.randrange(4), "deep": {"list": [at, 2]}}
            for at in range(records)
        )
        (bench.scratch / f"{name}.jsonl").write_text("".join(json.dumps(own) + "\n" for own in readings))
    pipeline = (ROOT / "tests/kinds.toml").read_text().replace('path = "', 'path = "../')
    return {name: own["cpu_seconds"] for name, own in bench.run(pipeline).summary["processes"].items()}


def kinds(bench: Bench) -> Iterator[Figure]:
    records = 20_000
    small, large = kind_seconds(bench, records), kind_seconds(bench, GROWTH * records)
    for name, seconds in large.items():
        most = LEEWAY * small[name] / records * 1e6
        yield Figure(
            f"{name}: µs for each of {GROWTH * records:,} records", seconds / GROWTH / records * 1e6, most=most
        )


if __name__ == "__main__":
    sys.exit(main(__doc__, [commands, kinds]))
