#!/usr/bin/env python3
"""Score federated training beside each home alone and central training, with the bytes that cross the homes' doors.

    python benches/federated.py target/release/mlflow-iot [--only simulated,real] [--seed 42]

Real houses are read from the folder that MLFLOW_IOT_DATA names (default: ../shared/data). Needs pandas, pyarrow and
scikit-learn.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from pipeline import HOUSE, Bench, Run, mcc

TWO_MODELS = 'trainer.models = ["lr", "mlp"]'
CENTRAL = 'kind = "presence"\ngateway.per_home = true'
WAYS = {
    "federated": 'kind = "federated"',
    "each home alone": f'kind = "presence"\nper_home = true\nprocess = "all"\n{TWO_MODELS}',
    "central": f"{CENTRAL}\n{TWO_MODELS}",
    "central, one model": f"{CENTRAL}\n{TWO_MODELS}\nbatcher.per_house = false",
    "central, seven kinds": CENTRAL,
}
# The houses, each of which is a home, and the keys that give their data.
DATA = {
    "simulated": ([f"simulated-{number:02}" for number in range(1, 7)], "simulator = { houses = 6, days = 14 }"),
    "real": (sorted(file.stem for file in HOUSE.parent.glob("*.csv")), f"data = {json.dumps(str(HOUSE.parent))}"),
}
EARLY = pd.Timedelta(days=3)


def pipeline(seed: int, houses: list[str], data: str, way: str) -> str:
    private = json.dumps(CENTRAL not in way)
    homes = "".join(f'[hosts.{house}]\nhouses = ["{house}"]\nprivate = {private}\n' for house in houses)
    return f'seed = {seed}\n[hosts.cloud]\naddress = "cloud:7447"\n{homes}[stages.all]\n{data}\n{way}\n'


def traffic(run: Run, end: str, measure: str) -> float:
    """The kB of the links between hosts that have a home at this end."""
    hosts = {node["name"]: node["host"] for node in json.loads((run.folder / "plan.json").read_text())["nodes"]}
    crossing = [link for link in run.summary["links"] if hosts[link["from"]] != hosts[link["to"]]]
    return float(sum(link[measure] for link in crossing if hosts[link[end]] != "cloud") / 1e3)


def compare(runs: dict[str, Run]) -> pd.DataFrame:
    """Each way is scored on the labelled rows that all of them predicted."""
    tables = {way: pd.read_parquet(run.folder / "predictions.parquet") for way, run in runs.items()}
    labelled = {way: table.dropna(subset="label").set_index(["house", "time"]) for way, table in tables.items()}
    common = pd.concat([table["label"] for table in labelled.values()], axis=1, join="inner").index
    figures = {}
    for way, run in runs.items():
        rows = labelled[way].loc[common].reset_index()
        age = rows["time"] - rows.groupby("house")["time"].transform("min")
        figures[way] = {
            "rows": len(rows),
            "MCC": mcc(rows),
            "first 3 days": mcc(rows[age < EARLY]),
            "kB out": traffic(run, "from", "payload_bytes"),
            "kB in": traffic(run, "to", "payload_bytes"),
            "kB on wires": traffic(run, "from", "wire_bytes") + traffic(run, "to", "wire_bytes"),
        }
    return pd.DataFrame.from_dict(figures, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--only", default=",".join(DATA), help="names with commas between (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=42, help="of the simulator and the models (default: %(default)s)")
    args = parser.parse_args()
    if unknown := set(args.only.split(",")) - set(DATA):
        parser.error(f"no data named {', '.join(unknown)}")
    for name in args.only.split(","):
        houses, data = DATA[name]
        if not houses:
            sys.exit(f"there are no houses in {HOUSE.parent}; set MLFLOW_IOT_DATA")
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(args.binary.resolve(), Path(scratch))
            runs = {way: bench.run(pipeline(args.seed, houses, data, keys)) for way, keys in WAYS.items()}
            print(f"{len(houses)} {name} houses\n{compare(runs).round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
