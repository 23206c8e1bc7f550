#!/usr/bin/env python3
"""Time the reading of a large CSV file beside polars, and check the rows against polars' own.
Then time `file_source` on CSV and on JSON Lines.

    python benches/files.py target/release/mlflow-iot [--megabytes 1000] [--repeats 3]

The exit status is 1 when a target is missed. Needs polars and numpy, and three times the file's size in TMPDIR.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

READINGS = ["temperature", "humidity", "co2", "light", "pressure", "sound", "power", "voc"]
CHUNK_ROWS = 200_000
MOST_MEGABYTES = 200
MOST_RATIO = 2
RECORDS = 5_000_000
LEAST_RATE = 1_000_000
SOURCE = """
stages.file_source = { path = "${FROM}", key = "device", process = "all" }
stages.discard = { inputs = ["file_source"], process = "all" }
"""
READ = "import polars as pl; pl.read_csv('big.csv', try_parse_dates=True)"
AGGREGATE = """
import polars as pl
steps = pl.scan_csv('big.csv', try_parse_dates=True).group_by(pl.col('time').dt.truncate('1m'))
steps.agg(pl.exclude('occupancy').mean(), pl.col('occupancy').max()).sort('time').sink_parquet('polars.parquet')
"""


def write_table(path: Path, megabytes: int) -> None:
    """A row a second, with eight readings and a label."""
    random, start = np.random.default_rng(1), 1_704_067_200
    with path.open("wb") as file:
        while file.tell() < megabytes * 1_000_000:
            seconds = np.arange(start, start + CHUNK_ROWS)
            readings = {name: random.normal(20 * 3**at, 5, CHUNK_ROWS).round(2) for at, name in enumerate(READINGS)}
            table = pl.DataFrame({"time": seconds, **readings, "occupancy": seconds // 5000 % 2})
            table = table.with_columns(pl.from_epoch("time"))
            table.write_csv(file, include_header=file.tell() == 0, datetime_format="%F %T")
            start += CHUNK_ROWS


def measure(command: list[str], folder: Path, made: str, repeats: int) -> tuple[float, float]:
    """The median seconds, and the most megabytes in memory."""
    seconds, peaks = [], []
    for _ in range(repeats):
        shutil.rmtree(folder / "run", ignore_errors=True)
        (folder / made).unlink(missing_ok=True)
        began = time.perf_counter()
        # A child's peak would start from this script's own, so a small process in between measures it.
        subprocess.run(["time", "-f", "%M", "-o", "peak", *command], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - began)
        peaks.append(int((folder / "peak").read_text()) / 1000)
    return float(np.median(seconds)), max(peaks)


def source_misses(binary: str, repeats: int) -> bool:
    """Whole runs, with planning, from a file of four fields to a sink that discards."""
    number, random, missed = np.arange(RECORDS), np.random.default_rng(1), False
    readings = {name: random.normal(20, 5, RECORDS).round(2) for name in READINGS[:2]}
    table = pl.DataFrame({"time": 1_704_067_200_000 + number * 10, "device": number % 100, **readings})
    table = table.with_columns(device=pl.format("sensor-{}", "device"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "source.toml").write_text(SOURCE)
        table.write_csv(folder / "in.csv")
        table.write_ndjson(folder / "in.jsonl")
        os.sync()
        for name in ["in.csv", "in.jsonl"]:
            command = [binary, "run", "source.toml", "--set", f"FROM={name}", "--out", "run"]
            rate = RECORDS / measure(command, folder, "nothing", repeats)[0]
            assert json.loads((folder / "run/summary.json").read_text())["stages"]["discard"]["taken"] == RECORDS
            print(f"file_source, {name:13}{rate:12,.0f} records a second{'  missed' if rate < LEAST_RATE else ''}")
            missed |= rate < LEAST_RATE
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    binary = str(arguments.binary.resolve())
    commands = {
        "polars, read_csv": ([sys.executable, "-c", READ], "nothing"),
        "polars, to the same rows": ([sys.executable, "-c", AGGREGATE], "polars.parquet"),
        "init --from": ([binary, "init", "--from", "big.csv"], "pipeline.toml"),
        "datasets export": ([binary, "datasets", "export", "pipeline.toml", "--to", "ours.parquet"], "ours.parquet"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_table(folder / "big.csv", arguments.megabytes)
        os.sync()
        results = {name: measure(line, folder, made, arguments.repeats) for name, (line, made) in commands.items()}
        ours = pl.read_parquet(folder / "ours.parquet").with_columns(pl.col("time").dt.replace_time_zone(None))
        assert_frame_equal(ours.drop("house"), pl.read_parquet(folder / "polars.parquet"), check_dtypes=False)
    fastest = min(seconds for name, (seconds, _) in results.items() if name.startswith("polars"))
    missed = False
    for name, (seconds, megabytes) in results.items():
        misses = not name.startswith("polars") and (seconds > MOST_RATIO * fastest or megabytes > MOST_MEGABYTES)
        print(f"{name:26}{seconds:7.2f} s{seconds / fastest:6.2f} x{megabytes:7.0f} MB{'  missed' if misses else ''}")
        missed |= misses
    return int(source_misses(binary, arguments.repeats) or missed)


if __name__ == "__main__":
    sys.exit(main())
