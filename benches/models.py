#!/usr/bin/env python3
"""Compare `mlflow-iot train` with scikit-learn on shuffled tables, easy and hard.

    python benches/models.py target/release/mlflow-iot [--tables occupancy,homes]

Both sides run five contiguous folds on one thread. The exit status is 1 when a target is missed.
The public tables are read from the folder that MLFLOW_IOT_DATA names (default: ../shared/data), and
the peer's scripts from ../reference beside it. Needs numpy, pandas and scikit-learn.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import ArrayLike
from sklearn import datasets  # type: ignore[import-untyped, unused-ignore]

DATA = Path(os.environ.get("MLFLOW_IOT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")).resolve()
REFERENCE = DATA.parent / "reference"
ROWS = 10_000
LABEL = "label"
SEED = 42
ROUND_RATIO = 20.0
MODEL_RATIO = 1.0
MCC_GAP = 0.02


@dataclass(frozen=True)
class Score:
    seconds: float
    mcc: float


def labelled(features: ArrayLike, labels: ArrayLike) -> pd.DataFrame:
    table = pd.DataFrame(np.asarray(features, dtype=float)).add_prefix("x")
    table[LABEL] = np.asarray(labels, dtype=int)
    return table


def occupancy(*without: str) -> pd.DataFrame:
    table = pd.concat(pd.read_csv(path) for path in sorted((DATA / "uci-occupancy").glob("*.txt")))
    return labelled(table.drop(columns=["date", "Occupancy", *without]), table["Occupancy"])


def room(label: str) -> pd.DataFrame:
    table = pd.read_csv(DATA / "uci-room-occupancy" / "Occupancy_Estimation.csv")
    return labelled(table.drop(columns=["Date", "Time", "Room_Occupancy_Count", label]), table[label] > 0)


def telemetry() -> pd.DataFrame:
    messages = json.loads((DATA / "telemetry" / "raw_data_large.json").read_text())
    table = pd.DataFrame(message["data"] for message in messages)
    return labelled(table.drop(columns=["light", "motion"]), table["light"])


def homes(rows: slice) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        output([sys.executable, REFERENCE / "sgh_rows.py", DATA / "sgh" / "sgh020102d29c86.csv", path])
        table = pd.read_csv(path, index_col="time")
    known = table["occupancy"].notna()
    return labelled(table.drop(columns="occupancy").ffill().bfill()[known][rows], table["occupancy"][known][rows])


def digits() -> pd.DataFrame:
    features, digit = datasets.load_digits(return_X_y=True)
    return labelled(features, digit % 2)


def mixture(rows: int, columns: int, informative: int, flipped: float) -> pd.DataFrame:
    return labelled(
        *datasets.make_classification(rows, columns, n_informative=informative, flip_y=flipped, random_state=SEED)
    )


def xor() -> pd.DataFrame:
    features = np.random.default_rng(SEED).normal(size=(ROWS, 9))
    return labelled(features, features[:, :3].prod(axis=1) > 0)


def heavy_tails() -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    logs = random.normal(size=(ROWS, 12))
    signal = logs[:, 0] + logs[:, 1] * logs[:, 2] - logs[:, 3] + random.normal(scale=0.5, size=ROWS)
    return labelled(np.exp(1.5 * logs), signal > 1)


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "occupancy": occupancy,
    "occupancy-dark": lambda: occupancy("Light"),
    "room": lambda: room("Room_Occupancy_Count"),
    "room-motion": lambda: room("S6_PIR"),
    "telemetry": telemetry,
    "homes": lambda: homes(slice(None)),
    "homes-week": lambda: homes(slice(ROWS)),
    "homes-later": lambda: homes(slice(6 * ROWS, 7 * ROWS)),
    "cancer": lambda: labelled(*datasets.load_breast_cancer(return_X_y=True)),
    "digits": digits,
    "simulated-wide": lambda: mixture(ROWS, 50, 20, 0.02),
    "simulated-noisy": lambda: mixture(ROWS, 9, 4, 0.4),
    "simulated-small": lambda: mixture(1_000, 9, 5, 0.05),
    "simulated-xor": xor,
    "simulated-tails": heavy_tails,
}


def write_shuffled(name: str, folder: Path) -> Path:
    path = folder / f"{name}.csv"
    TABLES[name]().sample(frac=1, random_state=SEED).head(ROWS).to_csv(path, index=False)
    return path


def output(command: list[str | Path]) -> str:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def scores(command: list[str | Path]) -> dict[str, Score]:
    return {model: Score(score["seconds"], score["mcc"]) for model, score in json.loads(output(command)).items()}


def report(table: str, model: str, peer: Score, ours: Score, least_ratio: float) -> bool:
    """Prints one line and tells whether it meets the targets."""
    ratio, gap = peer.seconds / max(ours.seconds, 1e-6), ours.mcc - peer.mcc
    misses = [word for word, missed in [("SLOW", ratio < least_ratio), ("WEAK", gap < -MCC_GAP)] if missed]
    times = f"{peer.seconds:9.3f}{ours.seconds:9.3f}{ratio:8.1f}"
    print(f"{table:17}{model:7}{times}{peer.mcc:10.3f}{ours.mcc:9.3f}{gap:+8.3f}", *misses, flush=True)
    return not misses


def compare(table: str, peer: dict[str, Score], ours: dict[str, Score]) -> bool:
    def whole_round(side: dict[str, Score]) -> Score:
        return Score(sum(side[model].seconds for model in peer), max(side[model].mcc for model in peer))

    met = [report(table, model, peer[model], ours[model], MODEL_RATIO) for model in peer]
    return report(table, "round", whole_round(peer), whole_round(ours), ROUND_RATIO) and all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--tables", default=",".join(TABLES), help="names with commas between (default: %(default)s)")
    args = parser.parse_args()
    names = args.tables.split(",")
    if unknown := [name for name in names if name not in TABLES]:
        parser.error(f"no table named {', '.join(unknown)}; choose from {', '.join(TABLES)}")
    if not (REFERENCE / "sklearn_round.py").is_file():
        parser.error(f"{REFERENCE} holds no sklearn_round.py; set MLFLOW_IOT_DATA to the data folder beside it")

    print(f"{'table':17}{'model':7}{'peer s':>9}{'our s':>9}{'ratio':>8}{'peer MCC':>10}{'our MCC':>9}{'gap':>8}")
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            path = write_shuffled(name, Path(folder))
            peer = scores([sys.executable, REFERENCE / "sklearn_round.py", path, LABEL])
            ours = scores([args.binary.resolve(), "train", path, "--label", LABEL, "--threads", "1", "--json"])
            met.append(compare(name, peer, ours))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
