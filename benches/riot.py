#!/usr/bin/env python3
"""Compare RIoTBench's ETL and STATS on CITY with Apache Flink and Bytewax, from a file to files, on the same cores.

    python benches/riot.py target/release/mlflow-iot [--messages 4000000] [--repeats 3] [--only etl]

Each engine first takes 50,000 messages, and the outputs are compared. Its rate is what it then needs for the further
messages of a long run, so that starting up counts for none. The best of the repeats stands. It fails unless mlflow-iot
has twice the rate of the fastest other, in half its memory.

It needs a JDK from 17, and installs the others into ~/.cache/mlflow-iot/peers. The suite's sample is read from the
folder that MLFLOW_IOT_DATA names (default: ../shared/data).
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("MLFLOW_IOT_DATA", ROOT.parent / "shared" / "data")).resolve() / "riotbench"
PEERS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "mlflow-iot" / "peers"
OURS = "mlflow-iot"
FEW = 50_000
OUTPUTS = {"etl": ["etl"], "stats": ["averages", "forecasts", "sensors"]}
Command = Callable[[str, str], list[Any]]


def engines(binary: Path, folder: Path) -> dict[str, Command]:
    python, sources = PEERS / "bin" / "python", ROOT / "benches" / "peers"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]
    subprocess.run([python, *pip, sources / "requirements.txt"], check=True)
    jars = next(PEERS.glob("lib/*/site-packages/pyflink/lib"))
    path = os.pathsep.join(map(str, [folder, *jars.glob("flink-dist*"), *jars.glob("flink-connector-files*")]))
    subprocess.run(["javac", "-nowarn", "-proc:none", "-cp", path, "-d", folder, sources / "Riot.java"], check=True)
    java = [
        "java",
        "-XX:+UseParallelGC",
        "-Xmx256m",
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        "-cp",
        path,
        "Riot",
    ]
    table = {"etl": ["--set", "clean.sensors=sensors.txt"], "stats": []}
    return {
        OURS: lambda name, file: [binary, "run", f"{name}-files.toml", "--data", file, "--out", "out", *table[name]],
        "Flink, parallelism 1": lambda name, file: [*java, name, file, "1"],
        "Flink, parallelism 2": lambda name, file: [*java, name, file, "2"],
        "Bytewax": lambda name, file: [python, sources / "riot_bytewax.py", name, file],
    }


def stream(folder: Path, count: int) -> str:
    """The sample in a loop, a millisecond apart. At each turn, the readings move on to another sensor."""
    path, lines = folder / f"city-{count}.txt", (DATA / "SYS_sample_data_senml.csv").read_text().splitlines()
    parts = [line.split(",", 1)[1].rsplit(":", 1)[0].split("}", 1) for line in lines]
    if not path.exists():
        with path.open("w") as file:
            for at in range(count):
                stamp, turn = 1422748800000 + at, at // len(parts)
                file.write(f"{stamp},{parts[at % len(parts)][0]}}}{parts[(at + turn) % len(parts)][1]}:{stamp}}}\n")
        os.sync()
    return path.name


def run(command: list[Any], folder: Path) -> tuple[float, float]:
    """The seconds that it took, and the most megabytes that its processes held together."""
    for path in [folder / "out", *folder.glob("*.jsonl")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()
    with (folder / "log").open("w") as log:
        began, memory = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
        for turn in range(sys.maxsize):
            if process.poll() is not None:
                break
            with suppress(psutil.Error):
                if turn % 10 == 0:
                    memory = max(memory, sum(own.memory_info().rss for own in [process, *process.children()]))
            time.sleep(0.01)
    if process.returncode:
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - began, memory / 1e6


def lines(folder: Path, output: str) -> Iterator[bytes]:
    path = folder / f"{output}.jsonl"
    for part in [own for own in path.rglob("*") if own.is_file()] if path.is_dir() else [path]:
        with part.open("rb") as file:
            yield from file


def table(folder: Path, output: str) -> Any:
    rows = map(json.loads, lines(folder, output))
    if output == "etl":
        flat = (
            {"time": own[0]["bt"], "bn": own[0]["bn"]} | {e["n"]: e.get("v", e.get("vs")) for e in own} for own in rows
        )
        found = pd.DataFrame(flat)
        # Each Bloom filter lets other strangers through, and they have no location.
        strangers = found["source"][found["location"].isna()].nunique()
        assert strangers <= 5, f"{strangers} of about 80 unknown sensors passed"
        found = found.dropna(subset="location")
    else:
        found = pd.DataFrame(rows)
    for name in ["time", "start"] if output == "averages" else []:
        found[name] = pd.to_datetime(found[name], format="ISO8601").dt.as_unit("ms")
    return found.sort_values("time", ignore_index=True)


def compare(name: str, all_engines: dict[str, Command], folder: Path, messages: int, repeats: int) -> bool:
    expected: dict[str, Any] = {}
    results = {}
    for engine, command in all_engines.items():
        start = min(run(command(name, stream(folder, FEW)), folder)[0] for _ in range(repeats))
        for output in OUTPUTS[name]:
            found = table(folder, output)
            near = {"rtol": 0.04, "atol": 2} if output == "sensors" else {"rtol": 1e-12, "atol": 1e-8}
            pd.testing.assert_frame_equal(found, expected.setdefault(output, found), check_like=True, **near)
        # It is much slower, so it gets fewer.
        count = max(messages // 8, 2 * FEW) if engine == "Bytewax" else messages
        seconds, memory = min(run(command(name, stream(folder, count)), folder) for _ in range(repeats))
        assert sum(1 for _ in lines(folder, OUTPUTS[name][-1])) > 0.85 * count
        rate = (count - FEW) / (seconds - start)
        results[engine] = rate, memory
        print(f"{name:7}{engine:22}{rate:12,.0f}{count / seconds:16,.0f}{memory:7.0f}", flush=True)
    (rate, memory), (best, its_memory) = results.pop(OURS), max(results.values())
    print(f"{name:7}{rate / best:.1f} times the fastest other's rate, in {memory / its_memory:.0%} of its memory\n")
    return rate >= 2 * best and memory <= its_memory / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--messages", type=int, default=4_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=OUTPUTS)
    args = parser.parse_args()
    if args.messages < 4 * FEW:
        parser.error(f"--messages must be at least {4 * FEW}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(ROOT / "pipelines" / "riot", scratch, dirs_exist_ok=True))
        known = (DATA / "city-metadata.txt").read_text().splitlines(keepends=True)
        (folder / "sensors.txt").write_text("".join(line for at, line in enumerate(known) if at % 10))
        all_engines = engines(args.binary.resolve(), folder)
        print(f"{'':29}{'per second':>12}{'with its start':>16}{'MB':>7}")
        names = [args.only] if args.only else OUTPUTS
        met = [compare(name, all_engines, folder, args.messages, args.repeats) for name in names]
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
