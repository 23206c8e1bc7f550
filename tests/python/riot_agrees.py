"""Works out RIoTBench's ETL or STATS on a file of the CITY stream, and compares that with what a pipeline wrote."""

import json
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pandas as pd

LIMITS = {
    "temperature": (-12.5, 43.1),
    "humidity": (10.7, 95.2),
    "light": (1345, 26282),
    "dust": (186.61, 5188.21),
    "airquality_raw": (17, 363),
}
FIELDS = list(LIMITS)


def lines(file):
    return Path(file).read_text().splitlines()


def message(line):
    pack = json.loads(line.split(",", 1)[1])
    return {"time": pack["bt"] / 1000} | {own["n"]: own.get("sv") or float(own["v"]) for own in pack["e"]}


def same(found, expected):
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, check_like=True, rtol=1e-9, atol=1e-9)


def etl(rows, sensors, places, written, database):
    packs = [json.loads(line) for line in lines(written)]
    entries = [{"time": pack[0]["bt"]} | {own["n"]: own.get("v", own.get("vs")) for own in pack} for pack in packs]
    found = pd.DataFrame(entries)
    assert [pack[0]["bn"] for pack in packs] == [f"{source}:" for source in found["source"]]
    known, passed = set(lines(sensors)), set(found["source"])
    strangers = set(rows["source"]) - known
    assert strangers and len(passed - known) <= 0.03 * len(strangers)

    rows = rows[rows["source"].isin(known | passed)].reset_index(drop=True)
    for field, (low, high) in LIMITS.items():
        valid = rows[field].where(rows[field].between(low, high))
        means = valid.dropna().groupby(rows["source"]).transform(lambda own: own.rolling(5, min_periods=1).mean())
        rows[field] = valid.fillna(means.reindex(rows.index).groupby(rows["source"]).ffill())
    table = pd.read_csv(places, sep="[:,]", names=["source", "location", "type"], engine="python")
    rows = rows.merge(table, how="left")
    same(found, rows)
    same(pd.read_sql("select * from readings order by rowid", sqlite3.connect(database)), rows)


def smoothed(values):
    estimate, variance = 0.0, 30.0
    for value in values:
        precision = 1 / (variance + 0.125) + 1 / 0.32
        estimate, variance = (estimate / (variance + 0.125) + value / 0.32) / precision, 1 / precision
        yield estimate


def stats(rows):
    def read(name):
        return pd.read_json(f"{name}.jsonl", lines=True, convert_dates=False, precise_float=True)

    blocks = rows.groupby(["source", rows.groupby("source").cumcount() // 5])[FIELDS].mean()
    same(read("averages").sort_values("key", kind="stable", ignore_index=True)[FIELDS], blocks.reset_index(drop=True))

    sensors = (~rows["source"].duplicated()).cumsum()
    np.testing.assert_allclose(read("sensors")["distinct"], sensors, rtol=0.03, atol=1)

    to_line = np.linalg.pinv(np.vander(np.arange(10), 2))
    for field in FIELDS:
        rows[field] = rows.groupby("source")[field].transform(lambda own: list(smoothed(own)))
        windows = np.stack([rows.groupby("source")[field].shift(9 - at) for at in range(10)])
        slope, start = to_line @ windows
        rows[f"{field}_slope"], rows[f"{field}_forecast"] = slope, start + 19 * slope
        assert np.isfinite(slope).any()
    same(read("forecasts"), rows)


{"etl": etl, "stats": stats}[sys.argv[1]](pd.DataFrame(map(message, lines(sys.argv[2]))), *sys.argv[3:])
