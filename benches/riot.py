#!/usr/bin/env python3
"""Time the stages for sensors' messages, and RIoTBench's ETL and STATS, on its CITY sample looped.

    python benches/riot.py target/release/mlflow-iot [--messages 2000000] [--repeats 3] [--only etl,stats]

Each figure is of a whole run, with its start and the reading of the file, and is the best of the repeats. The sample is
read from the folder that MLFLOW_IOT_DATA names (default: ../shared/data).
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("MLFLOW_IOT_DATA", ROOT.parent / "shared" / "data")).resolve() / "riotbench"
FIELDS = ["temperature", "humidity", "light", "dust", "airquality_raw"]
CITY = "city = { kind = 'city.toml', process = 'all' }"
LINES = "city = { kind = 'line_source', path = 'city.xml', process = 'all' }"
TYPES = ", ".join(f"{field} = 'number'" for field in FIELDS)
MEANS = ", ".join(f"{field} = 'mean({field})'" for field in FIELDS)
TASKS = {
    "senml": "kind = 'merge'",
    "xml": f"kind = 'xml', key = 'source', fields = {{ source = 'text', {TYPES} }}",
    "to_senml": "kind = 'to_senml'",
    "range": "kind = 'range', limits = { temperature = [-12.5, 43.1], light = [1345, 26282] }",
    "bloom": "kind = 'bloom', file = 'sensors.txt'",
    "annotate": "kind = 'annotate', file = 'places.txt', adds = ['location', 'type']",
    "interpolate": f"kind = 'interpolate', fields = {FIELDS}",
    "kalman": f"kind = 'kalman', fields = {FIELDS}",
    "trend": f"kind = 'trend', fields = {FIELDS}",
    "distinct": "kind = 'distinct'",
    "moment": "kind = 'moment', field = 'dust'",
    "average": f"kind = 'window', count = 5, aggregate = {{ {MEANS} }}",
}
APPLICATIONS = {
    "etl": ["etl-files.toml", "--set", "clean.sensors=sensors.txt", "--set", "clean.places=places.txt"],
    "stats": ["stats.toml"],
}


def as_xml(message: str) -> str:
    entries = json.loads(message)["e"]
    return "<reading>" + "".join(f"<{e['n']}>{e.get('v', e.get('sv'))}</{e['n']}>" for e in entries) + "</reading>\n"


def prepare(folder: Path, count: int) -> None:
    shutil.copytree(ROOT / "pipelines" / "riot", folder, dirs_exist_ok=True)
    places = (DATA / "city-metadata.txt").read_text()
    (folder / "places.txt").write_text(places)
    (folder / "sensors.txt").write_text("".join(line.split(":")[0] + "\n" for line in places.splitlines()))
    sample = [line.split(",", 1)[1] for line in (DATA / "SYS_sample_data_senml.csv").read_text().splitlines()]
    with (folder / "city.txt").open("w") as file:
        looped = enumerate(itertools.islice(itertools.cycle(sample), count))
        file.writelines(f"{1422748800000 + at},{message}\n" for at, message in looped)
    with (folder / "city.xml").open("w") as file:
        file.writelines(itertools.islice(itertools.cycle(map(as_xml, sample)), count))


def run(binary: Path, folder: Path, name: str) -> tuple[float, float, float]:
    """The seconds that it took, the CPU seconds of its stages, and their peak megabytes."""
    if name in TASKS:
        task = f"task = {{ {TASKS[name]}, inputs = ['city'], process = 'all' }}"
        stages = [LINES if name == "xml" else CITY, task, "discard = { inputs = ['task'], process = 'all' }"]
        (folder / "task.toml").write_text("\n".join(["[stages]", *stages]))
    data = "city.xml" if name == "xml" else "city.txt"
    command = [str(binary), "run", *APPLICATIONS.get(name, ["task.toml"]), "--data", data, "--out", "out"]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds, summary = time.perf_counter() - began, json.loads((folder / "out" / "summary.json").read_text())
    assert summary["lost"] == summary["rejected"] == 0
    shutil.rmtree(folder / "out")
    for written in folder.glob("*.jsonl"):
        written.unlink()
    processes = summary["processes"].values()
    cpu, memory = (sum(own[key] for own in processes) for key in ["cpu_seconds", "peak_memory_bytes"])
    return seconds, cpu, memory / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--messages", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default=",".join([*TASKS, *APPLICATIONS]), help="names with commas between")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), args.messages)
        print(f"{'':12}{'per second':>12}{'CPU µs each':>13}{'MB':>6}")
        for name in args.only.split(","):
            seconds, cpu, memory = min(run(args.binary.resolve(), Path(scratch), name) for _ in range(args.repeats))
            print(
                f"{name:12}{args.messages / seconds:12,.0f}{1e6 * cpu / args.messages:13.2f}{memory:6.0f}", flush=True
            )


if __name__ == "__main__":
    main()
