#!/usr/bin/env python3
"""Replay a week of 100 and of 1,000 simulated houses on two cores, through the default pipeline.

    python benches/houses.py target/release/mlflow-iot [--houses 100,1000]

The larger run must stay under 2 GB, and take at most 1.3 times as long per house. Memory is the proportional set size
of all processes together. The exit status is 1 when a target is missed. It needs Linux, what
pipeline.py needs, and 5 GB of disk in TMPDIR.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline import INFINITY, Bench, Figure, example, watch

DAYS = 7


@dataclass(frozen=True)
class Replay:
    houses: int
    seconds: float
    peak_bytes: int
    disk_bytes: int
    summary: dict[str, Any]


def replay(binary: Path, houses: int) -> Replay:
    with tempfile.TemporaryDirectory() as scratch:
        pipeline = example("pipeline", f"simulator = {{ houses = {houses}, days = {DAYS} }}")
        process, out = Bench(binary, Path(scratch)).start(pipeline)
        seconds, peak = watch(process)
        if process.returncode != 0:
            sys.exit((out.parent / "log").read_text())
        disk = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
        return Replay(houses, seconds, peak, disk, json.loads((out / "summary.json").read_text()))


def figures(run: Replay, first: Replay) -> Iterator[Figure]:
    per_house, summary = run.seconds / run.houses, run.summary
    yield Figure("houses in the summary", len(summary["houses"]), least=run.houses)
    yield Figure("rows lost, and restarts", summary["lost"] + summary["restarts"], most=0)
    yield Figure("MCC", summary["mcc"])
    yield Figure("seconds", run.seconds)
    yield Figure("seconds per house", per_house)
    if run is not first:
        yield Figure(f"the same, against {first.houses} houses", per_house * first.houses / first.seconds, most=1.3)
    yield Figure("peak MB of all processes", run.peak_bytes / 1e6, most=INFINITY if run is first else 2000)
    yield Figure("MB of results per house", run.disk_bytes / 1e6 / run.houses)
    yield Figure("MB on the links per house", sum(link["wire_bytes"] for link in summary["links"]) / 1e6 / run.houses)
    for name, process in summary["processes"].items():
        yield Figure(f"{name}, CPU ms per house", 1000 * process["cpu_seconds"] / run.houses)
        yield Figure(f"{name}, peak resident MB", process["peak_memory_bytes"] / 1e6)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--houses", default="100,1000", help="numbers with commas between (default: %(default)s)")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    runs, missed = [], False
    for houses in args.houses.split(","):
        runs.append(replay(args.binary.resolve(), int(houses)))
        for figure in figures(runs[-1], runs[0]):
            missed |= not figure.show(houses)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
