"""Check that each file in `out` holds the objects of in.jsonl, as other programs read it."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def delimited(path, separator):
    def typed(row):
        own = {"time": int(row["time"]), "n": int(row["n"]), "x": float(row["x"]), "text": row["text"]}
        even = {"even": json.loads(row["even"])} if row["even"] else {}
        return own | even | json.loads(row["other_fields"] or "{}")

    with open(path, newline="") as file:
        return [typed(row) for row in csv.DictReader(file, delimiter=separator)]


def parquet(path):
    rows = pq.read_table(path).to_pylist()
    return [{k: json.loads(v) if k in ("even", "odd") else v for k, v in row.items() if v is not None} for row in rows]


expected = lines("in.jsonl")
assert lines("out/a.jsonl") == expected
assert json.loads(Path("out/a.json").read_text()) == expected
assert delimited("out/a.csv", ",") == expected
assert delimited("out/a.tsv", "\t") == expected
assert parquet("out/a.parquet") == expected
