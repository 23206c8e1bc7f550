#!/usr/bin/env python3
"""Time and score whole runs against their targets.

    python benches/pipeline.py target/release/mlflow-iot [--only paper,house]

The exit status is 1 when a target is missed. Public data is read from the folder that MLFLOW_IOT_DATA
names (default: ../shared/data). Needs pandas, pyarrow and scikit-learn.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import matthews_corrcoef

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("MLFLOW_IOT_DATA", ROOT.parent / "shared" / "data")).resolve()
HOUSE = DATA / "sgh" / "sgh020102d29c86.csv"
TRANSPORTS = ["zenoh", "mqtt"]
WARM_UP_ROWS = 10_000
INFINITY = float("inf")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = -INFINITY
    most: float = INFINITY

    def show(self, bench: str) -> bool:
        """Prints it, and says whether it meets its target."""
        is_met = self.least <= self.value <= self.most
        print(f"{bench:11}{self.name:56}{self.value:10.3f}{'' if is_met else '  MISSED'}", flush=True)
        return is_met


@dataclass(frozen=True)
class Run:
    seconds: float
    folder: Path
    summary: dict[str, Any]


class Bench:
    def __init__(self, binary: Path, scratch: Path) -> None:
        self.binary, self.scratch = binary, scratch

    def start(self, pipeline: str, *options: str | Path) -> tuple[subprocess.Popen[bytes], Path]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "pipeline.toml").write_text(pipeline)
        command: list[str | Path] = [self.binary, "run", "pipeline.toml", "--out", "out", *options]
        with (folder / "log").open("w") as log:
            return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log), folder / "out"

    def run(self, pipeline: str, *options: str | Path) -> Run:
        began = time.perf_counter()
        process, out = self.start(pipeline, *options)
        if process.wait() != 0:
            sys.exit((out.parent / "log").read_text())
        return Run(time.perf_counter() - began, out, json.loads((out / "summary.json").read_text()))


def proportional_bytes(process: int) -> int:
    """Of a process and all that it has started. One that has just ended counts nothing."""
    folder = Path(f"/proc/{process}")
    try:
        children = [int(child) for path in folder.glob("task/*/children") for child in path.read_text().split()]
        lines = (folder / "smaps_rollup").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    own = sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))
    return own + sum(map(proportional_bytes, children))


def watch(process: subprocess.Popen[bytes]) -> tuple[float, int]:
    """The seconds until it ends, and its peak proportional set size. Reading that takes a twentieth of a core."""
    began, peak = time.perf_counter(), 0
    while True:
        read = time.thread_time()
        peak = max(peak, proportional_bytes(process.pid))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0.05, 20 * (time.thread_time() - read)))
            return time.perf_counter() - began, peak


def example(name: str, added: str = "") -> str:
    """An example pipeline, with a line added to its `presence` stage."""
    text = (ROOT / "pipelines" / f"{name}.toml").read_text()
    return text.replace("[stages.presence]\n", f"[stages.presence]\n{added}\n")


def mcc(rows: pd.DataFrame) -> float:
    known = rows.dropna(subset="label")
    return float(matthews_corrcoef(known["label"].astype(bool), known["predicted"]))


def paper(bench: Bench) -> Iterator[Figure]:
    for transport in TRANSPORTS:
        run = bench.run(example("paper"), "--data", HOUSE, "--transport", transport)
        yield Figure(f"seconds over {transport}", run.seconds, most=15)
    yield Figure("MCC", run.summary["mcc"], most=0.15)


def house(bench: Bench) -> Iterator[Figure]:
    run = bench.run(example("pipeline"), "--data", HOUSE)
    rows = pd.read_parquet(run.folder / "predictions.parquet").dropna(subset="label")
    wanted = run.summary["labelled_rows"] - WARM_UP_ROWS
    yield Figure("seconds", run.seconds, most=45)
    yield Figure("rows with a prediction", len(rows), least=wanted)
    yield Figure("MCC after 10,000 labelled rows", mcc(rows.tail(wanted)), least=0.30)
    yield Figure("MCC on all rows", run.summary["mcc"])
    yield Figure("clock-only MCC on all rows", run.summary["clock_baseline"]["mcc"])
    ahead = bench.run(example("pipeline", 'horizon = "30m"'), "--data", HOUSE).summary
    yield Figure("MCC 30 minutes ahead", ahead["mcc"], least=ahead["same_as_now"]["mcc"])
    yield Figure("the same for 'same as now'", ahead["same_as_now"]["mcc"])


def offices(bench: Bench) -> Iterator[Figure]:
    for name, folder in [("uci-occupancy", "uci-occupancy"), ("uci-room", "uci-room-occupancy")]:
        summary = bench.run(example(name), "--data", DATA / folder).summary
        yield Figure(f"{name} MCC", summary["mcc"])
        yield Figure(f"{name} clock-only MCC", summary["clock_baseline"]["mcc"])


def targets(bench: Bench) -> Iterator[Figure]:
    heads = bench.run(example("head-count"), "--data", DATA / "uci-room-occupancy").summary
    yield Figure("head count, MCC", heads["mcc"], least=heads["clock_baseline"]["mcc"])
    yield Figure("head count, clock-only MCC", heads["clock_baseline"]["mcc"])
    for file in sorted(HOUSE.parent.glob("*.csv")):
        ahead = bench.run(example("temperature"), "--data", file).summary
        for score in ["rmse", "mae"]:
            yield Figure(f"{file.stem} temperature, {score}", ahead[score], most=ahead["same_as_now"][score])
            yield Figure("the same for 'same as now'", ahead["same_as_now"][score])


def simulated(bench: Bench) -> Iterator[Figure]:
    for transport in TRANSPORTS:
        run = bench.run(example("pipeline"), "--transport", transport)
        yield Figure(f"seconds over {transport}", run.seconds, most=45)
    yield Figure("MCC", run.summary["mcc"])
    yield Figure("clock-only MCC", run.summary["clock_baseline"]["mcc"])
    rows = pd.read_parquet(run.folder / "predictions.parquet")
    day = (rows["time"] - pd.Timestamp("2025-01-06", tz="UTC")).dt.days
    for event, houses, spans in [
        ("holiday", [1, 4, 7, 10, 13], [(7, 10), (16, 17), (21, 27)]),
        ("new routine", [2, 6], [(7, 13), (14, 15), (21, 27)]),
    ]:
        chosen = rows["house"].isin([f"simulated-{number:02}" for number in houses])
        for first, last in spans:
            yield Figure(f"{event}, MCC on days {first} to {last}", mcc(rows[chosen & day.between(first, last)]))


def scaling(bench: Bench) -> Iterator[Figure]:
    def memory(run: Run) -> float:
        return float(sum(process["peak_memory_bytes"] for process in run.summary["processes"].values()))

    usual, long = (bench.run(example("pipeline", f"simulator = {{ days = {days} }}")) for days in [28, 280])
    yield Figure("time of 10 times the days", long.seconds / usual.seconds, most=11)
    yield Figure("memory of 10 times the days", memory(long) / memory(usual), most=1.2)
    yield Figure("peak MB of all processes", memory(long) / 1e6)


def year(bench: Bench) -> Iterator[Figure]:
    run = bench.run(example("pipeline", "simulator = { days = 365 }"))
    page = run.folder / "report.html"
    page.unlink()
    began = time.perf_counter()
    subprocess.run([bench.binary, "report", run.folder], check=True, stdout=subprocess.DEVNULL)
    yield Figure("seconds to build the report of 13 houses", time.perf_counter() - began, most=2)
    yield Figure("its MB", page.stat().st_size / 1e6, most=5)


def recovery(bench: Bench) -> Iterator[Figure]:
    def child(parent: int, name: str) -> int:
        ids = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        return next(int(own) for own in ids if Path(f"/proc/{own}/cmdline").read_text().endswith(f"{name}\0"))

    for transport in TRANSPORTS:
        three = example("pipeline", "simulator = { houses = 3 }")
        process, out = bench.start(three, "--transport", transport, "--speed", "20000")
        time.sleep(6)
        tap = subprocess.Popen([bench.binary, "tap", out], stdout=subprocess.PIPE)
        assert tap.stdout
        victims = ["filler", "batcher", "evaluator", *(["(broker)"] if transport == "mqtt" else [])] * 2
        pause, heard, killed = 0.0, time.perf_counter(), time.perf_counter()
        for _ in tap.stdout:
            now = time.perf_counter()
            pause, heard = max(pause, now - heard), now
            if now - killed > 3:
                if not victims:
                    break
                os.kill(child(process.pid, victims.pop()), signal.SIGKILL)
                killed = now
        tap.kill()
        tap.wait()
        yield Figure(f"longest pause in seconds after a kill, over {transport}", pause, most=2)
        process.terminate()
        process.wait()

        process, _ = bench.start(example("pipeline"), "--transport", transport)
        time.sleep(8)
        process.terminate()
        told = time.perf_counter()
        process.wait()
        yield Figure(f"seconds to stop under full load, over {transport}", time.perf_counter() - told, most=2)


def main(description: str | None, functions: list[Callable[[Bench], Iterator[Figure]]]) -> int:
    benches = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--only", default=",".join(benches), help="names with commas between (default: %(default)s)")
    args = parser.parse_args()
    if unknown := set(args.only.split(",")) - set(benches):
        parser.error(f"no benchmark named {', '.join(unknown)}")
    missed = False
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            for figure in benches[name](Bench(args.binary.resolve(), Path(scratch))):
                missed |= not figure.show(name)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(__doc__, [paper, house, offices, targets, simulated, recovery, scaling, year]))
