"""The rows of a live house equal the reference's, and each since the first prediction has one."""

import json
from pathlib import Path

import pandas as pd

FIELDS = ["temperature", "humidity", "door_open", "occupancy"]
ours, theirs = (pd.read_csv(name, index_col="time")[FIELDS].astype(float) for name in ["rows.csv", "theirs.csv"])
assert ours.index.is_unique
ours, theirs = ours.dropna(how="all"), theirs.dropna(how="all")
end = min(ours.index[-2], theirs.index[-1])
ours, theirs = ours.loc[:end], theirs.loc[:end]
assert len(theirs) > 95_000
pd.testing.assert_frame_equal(ours, theirs)

lines = [
    line.split(" ", 1)[1] for line in Path("heard").read_text().split("\n")[:-1] if line.startswith("predictions/")
]
predicted = {}
for prediction in map(json.loads, lines):
    assert predicted.setdefault(prediction["time"], prediction) == prediction
due = theirs.loc[min(predicted) :]
assert len(due) > len(theirs) / 3 and set(due.index) <= set(predicted)
