#!/usr/bin/env python3
"""Score federated training beside each home alone and central training, with the bytes that cross the homes' doors.

    python benches/federated.py target/release/mlflow-iot [--only simulated,real]

Real houses are read from the folder that MLFLOW_IOT_DATA names (default: ../shared/data). SEED is that of the simulator
and the models (default: 42). Needs pandas, pyarrow and scikit-learn.
"""

import json
import os
import sys
from collections.abc import Iterator

import pandas as pd
from pipeline import HOUSE, Bench, Figure, Run, main, mcc

SEED = int(os.environ.get("SEED", "42"))
TWO_MODELS = 'trainer.models = ["lr", "mlp"]'
CENTRAL = 'kind = "presence"\ngateway.per_home = true'
WAYS = {
    "federated": 'kind = "federated"',
    "each home alone": f'kind = "presence"\nper_home = true\nprocess = "all"\n{TWO_MODELS}',
    "central": f"{CENTRAL}\n{TWO_MODELS}",
    "central, one model": f"{CENTRAL}\n{TWO_MODELS}\nbatcher.per_house = false",
    "central, seven kinds": CENTRAL,
}
EARLY = pd.Timedelta(days=3)


def pipeline(houses: list[str], data: str, way: str) -> str:
    private = json.dumps(CENTRAL not in way)
    homes = "".join(f'[hosts.{house}]\nhouses = ["{house}"]\nprivate = {private}\n' for house in houses)
    return f'seed = {SEED}\n[hosts.cloud]\naddress = "cloud:7447"\n{homes}[stages.all]\n{data}\n{way}\n'


def traffic(run: Run, end: str, measure: str) -> float:
    """The kB of the links between hosts that have a home at this end."""
    hosts = {node["name"]: node["host"] for node in json.loads((run.folder / "plan.json").read_text())["nodes"]}
    crossing = [link for link in run.summary["links"] if hosts[link["from"]] != hosts[link["to"]]]
    return float(sum(link[measure] for link in crossing if hosts[link[end]] != "cloud") / 1e3)


def compare(bench: Bench, houses: list[str], data: str) -> Iterator[Figure]:
    """Each house is a home, and each way is scored on the labelled rows that all of them predicted."""
    runs = {way: bench.run(pipeline(houses, data, keys)) for way, keys in WAYS.items()}
    tables = {way: pd.read_parquet(run.folder / "predictions.parquet") for way, run in runs.items()}
    labelled = {way: table.dropna(subset="label").set_index(["house", "time"]) for way, table in tables.items()}
    common = pd.concat([table["label"] for table in labelled.values()], axis=1, join="inner").index
    yield Figure("houses", len(houses))
    yield Figure("rows", len(common))
    for way, run in runs.items():
        rows = labelled[way].loc[common].reset_index()
        age = rows["time"] - rows.groupby("house")["time"].transform("min")
        wire = traffic(run, "from", "wire_bytes") + traffic(run, "to", "wire_bytes")
        yield Figure(f"{way}: MCC", mcc(rows))
        yield Figure(f"{way}: MCC in the first 3 days", mcc(rows[age < EARLY]))
        yield Figure(f"{way}: kB out", traffic(run, "from", "payload_bytes"))
        yield Figure(f"{way}: kB in", traffic(run, "to", "payload_bytes"))
        yield Figure(f"{way}: kB on wires", wire)


def simulated(bench: Bench) -> Iterator[Figure]:
    houses = [f"simulated-{number:02}" for number in range(1, 7)]
    return compare(bench, houses, "simulator = { houses = 6, days = 14 }")


def real(bench: Bench) -> Iterator[Figure]:
    houses = sorted(file.stem for file in HOUSE.parent.glob("*.csv"))
    if not houses:
        sys.exit(f"there are no houses in {HOUSE.parent}; set MLFLOW_IOT_DATA")
    return compare(bench, houses, f"data = {json.dumps(str(HOUSE.parent))}")


if __name__ == "__main__":
    sys.exit(main(__doc__, [simulated, real]))
