#!/usr/bin/env python3
"""Time each command, and each stage kind that needs no server, on a small simulated input and on a large one.

    python benches/commands.py target/release/mlflow-iot [--only commands,kinds,hosts,homes,fetch]

The exit status is 1 when a cost grows faster than its input. It needs Mosquitto, and what bridge.py imports.
"""

import json
import os
import random
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bridge import free_port, running, wait_until
from paho.mqtt import publish
from pipeline import DATA, ROOT, Bench, Figure, example, main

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


def seconds(binary: Path, folder: Path, command: str, **variables: str) -> float:
    words: list[str | Path] = [binary, *command.split()]
    began = time.perf_counter()
    done = subprocess.run(
        words, cwd=folder, env=os.environ | variables, check=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    if done.returncode != 0:
        sys.exit(f"{command}: {done.stderr.decode()}")
    return time.perf_counter() - began


def growth(name: str, unit: str, size: int, small: float, large: float) -> Iterator[Figure]:
    yield Figure(f"{name[:36]}: {size} {unit}, s", small)
    yield Figure(f"{name[:36]}: {GROWTH * size} {unit}, s", large, most=LEEWAY * GROWTH * small)


def command_seconds(binary: Path, folder: Path, days: int) -> Iterator[float]:
    folder.mkdir()
    (folder / "simulated.toml").write_text(example("pipeline", f"simulator = {{ houses = 1, days = {days} }}"))
    for command in COMMANDS:
        model = next((f"run/models/houses/{own.name}" for own in folder.glob("run/models/houses/*")), "")
        yield seconds(binary, folder, command.replace("MODEL", model))


def commands(bench: Bench) -> Iterator[Figure]:
    small, large = (list(command_seconds(bench.binary, bench.scratch / str(days), days)) for days in [4, 4 * GROWTH])
    for command, least, most in zip(COMMANDS, small, large, strict=True):
        yield from growth(command, "days", 4, least, most)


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
    for name, used in large.items():
        most = LEEWAY * small[name] / records * 1e6
        yield Figure(f"{name}: µs for each of {GROWTH * records:,} records", used / GROWTH / records * 1e6, most=most)


def host_seconds(binary: Path, folder: Path, days: int) -> tuple[float, float]:
    """Of the distributed example as one run, and as four nodes on loopback."""
    folder.mkdir()
    pipeline = example("distributed").replace("days = 14", f"days = {days}")
    for host in ["${CLOUD:-cloud}", "${TRAINERS:-trainers}"]:
        pipeline = pipeline.replace(f"{host}:7447", f"127.0.0.1:{free_port()}")
    (folder / "pipeline.toml").write_text(pipeline)
    seconds(binary, folder, "deploy pipeline.toml --to systemd")
    nodes = [f"node pipeline.toml --host {host}" for host in ["cloud", "trainers", "alder", "birch"]]
    with ThreadPoolExecutor(len(nodes)) as pool:
        apart = max(pool.map(lambda node: seconds(binary, folder, node), nodes))
    return seconds(binary, folder, "run pipeline.toml"), apart


def hosts(bench: Bench) -> Iterator[Figure]:
    small, large = (host_seconds(bench.binary, bench.scratch / str(days), days) for days in [4, 4 * GROWTH])
    for name, least, most in zip(["run, distributed", "node, on four hosts"], small, large, strict=True):
        yield from growth(name, "days", 4, least, most)


def home_seconds(binary: Path, folder: Path, count: int) -> tuple[float, float]:
    """Of `top` and `forget`, which each listen for a second, on the home example with this many houses."""
    folder.mkdir()
    port, houses = free_port(), [f"house-{number}" for number in range(count)]
    listed = "".join(f"houses.{house} = ['{house}/+']\n" for house in houses)
    (folder / "pipeline.toml").write_text(example("home", listed).replace("${MQTT_URL}", f"127.0.0.1:{port}"))
    with running("mosquitto", "-p", str(port), stderr=subprocess.DEVNULL) as broker:
        wait_until(broker.net_connections)
        with running(binary, "run", "pipeline.toml", "--out", "run", cwd=folder, stderr=subprocess.DEVNULL):
            time.sleep(2)
            readings = [(f"{house}/motion", '{"occupancy": true, "temperature": 20}', 1, False) for house in houses]
            publish.multiple(list(readings), "127.0.0.1", port)
            top = seconds(binary, folder, "top run")
        return top, seconds(binary, folder, "forget pipeline.toml")


def homes(bench: Bench) -> Iterator[Figure]:
    small, large = (home_seconds(bench.binary, bench.scratch / str(count), count) for count in [20, 20 * GROWTH])
    for name, least, most in zip(["top", "forget"], small, large, strict=True):
        yield from growth(name, "houses", 20, least, most)


def fetch(bench: Bench) -> Iterator[Figure]:
    """From a mirror on loopback. The sets' sizes are fixed."""
    with zipfile.ZipFile(bench.scratch / "occupancy+detection.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (DATA / "uci-occupancy").iterdir():
            archive.write(file, file.name)
    port = free_port()
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    with running(*server, cwd=bench.scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as mirror:
        wait_until(mirror.net_connections)
        command = f"datasets fetch uci-occupancy --mirror http://127.0.0.1:{port}"
        used = seconds(bench.binary, bench.scratch, command, XDG_CACHE_HOME=str(bench.scratch), NO_PROXY="*")
    yield Figure("datasets fetch uci-occupancy, s", used)


if __name__ == "__main__":
    sys.exit(main(__doc__, [commands, kinds, hosts, homes, fetch]))
