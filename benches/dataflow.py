"""Times general stages through `mlflow-iot run`, and a Python stage beside the same script on a pipe.

python benches/dataflow.py [--program PATH] [--records N]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SCRIPT = Path(__file__).resolve().parent.parent / "pipelines/dataflow/dew_point.py"
SENSORS = 100
TICKS = """
[stages.source]
kind = "periodic"
start = "2025-01-01T00:00:00Z"
every = "1s"
count = {count}
keys = {sensors}
"""
FILE = """
[stages.source]
kind = "file_source"
path = "readings.csv"
key = "sensor"
"""
GRAPH = """
[stages.map]
inputs = ["source"]
set = { fahrenheit = "n % 40 * 1.8 + 32" }
[stages.filter]
inputs = ["map"]
keep = "fahrenheit > 40"
[stages.window]
inputs = ["filter"]
size = "1m"
aggregate = { count = "count()", mean = "mean(fahrenheit)", max = "max(fahrenheit)" }
[stages.discard]
inputs = ["window"]
"""
EXEC = f"""
[stages.source]
kind = "file_source"
path = "air.jsonl"
[stages.exec]
inputs = ["source"]
command = {json.dumps([sys.executable, str(SCRIPT)])}
[stages.discard]
inputs = ["exec"]
"""


def together(pipeline: str) -> str:
    return "".join(line + 'process = "all"\n' * line.startswith("[") for line in pipeline.splitlines(keepends=True))


def median_rate(records: int, work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return records / sorted(seconds)[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="mlflow-iot")
    parser.add_argument("--records", type=int, default=5_000_000)
    arguments = parser.parse_args()
    program, ticks = Path(shutil.which(arguments.program) or "").resolve(), arguments.records // SENSORS
    records, lines, missed = ticks * SENSORS, arguments.records // 10, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def rate(pipeline: str, count: int, transport: str = "zenoh") -> float:
            def run() -> None:
                shutil.rmtree(folder / "out", ignore_errors=True)
                command = [str(program), "run", "pipeline.toml", "--out", "out", "--transport", transport]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)

            (folder / "pipeline.toml").write_text(pipeline)
            found = median_rate(count, run)
            summary = json.loads((folder / "out/summary.json").read_text())
            assert (summary["stages"]["source"]["sent"], summary["lost"], summary["rejected"]) == (count, 0, 0)
            return found

        def show(name: str, found: float, target: float = 0) -> int:
            print(f"{name:44}{found:12,.0f} a second" + f", target {target:,.0f}" * (target > 0), flush=True)
            return found < target

        with (folder / "readings.csv").open("w") as table:
            table.write("time,sensor,n\n")
            table.writelines(f"{1735689600 + n},s{sensor},{n}\n" for n in range(ticks) for sensor in range(SENSORS))
        for name, source in [("periodic", TICKS.format(count=ticks, sensors=SENSORS)), ("CSV", FILE)]:
            missed += show(f"{name}, one process", rate(together(source + GRAPH), records), 1_000_000)
            for transport in ["zenoh", "mqtt"]:
                missed += show(
                    f"{name}, five processes over {transport}", rate(source + GRAPH, records, transport), 500_000
                )

        air = ({"sensor": f"s{n % SENSORS}", "celsius": n % 300 / 10, "humidity": 1 + n % 99} for n in range(lines))
        (folder / "air.jsonl").write_text("".join(json.dumps(reading) + "\n" for reading in air))
        text = (folder / "air.jsonl").read_bytes()
        alone = median_rate(
            lines, lambda: subprocess.run([sys.executable, "-E", SCRIPT], input=text, capture_output=True, check=True)
        )
        show("the script alone, on a pipe", alone)
        missed += show("exec, one process", rate(together(EXEC), lines), alone / 2)
        missed += show("exec, three processes", rate(EXEC, lines), alone / 2)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
