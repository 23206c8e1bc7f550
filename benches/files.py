#!/usr/bin/env python3
"""Time the reading of a large CSV file beside polars, and check the rows against polars' own.

    python benches/files.py target/release/mlflow-iot [--megabytes 1000] [--repeats 3]

The exit status is 1 when a target is missed. Needs polars and numpy, and three times the file's size in TMPDIR.
"""

import argparse
import os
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
        (folder / made).unlink(missing_ok=True)
        began = time.perf_counter()
        # A child's peak would start from this script's own, so a small process in between measures it.
        subprocess.run(["time", "-f", "%M", "-o", "peak", *command], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - began)
        peaks.append(int((folder / "peak").read_text()) / 1000)
    return float(np.median(seconds)), max(peaks)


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
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
