"""Works out RIoTBench's tasks or applications from `raw.jsonl`, and compares that with what the pipelines wrote.

riot_agrees.py tasks|applications|learning STREAM [FILE]
"""

import json
import sqlite3
import sys
import tomllib
import zipfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

what, stream, *recording = sys.argv[1:]
SETTINGS = tomllib.loads(Path(f"streams/{stream}.toml").read_text())
ID, LABEL, READINGS, FIELDS = (SETTINGS[name] for name in ["id", "label", "readings", "fields"])
ORIGIN = 1422748800


def lines(file):
    return Path(file).read_text().splitlines()


def read(name):
    return pd.DataFrame(map(json.loads, lines(f"{name}.jsonl")))


def query(statement):
    return pd.read_sql(statement, sqlite3.connect("riot.db"))


def message(line):
    pack, types = json.loads(line), {"text": str, "number": float, "integer": int}
    fields = {own["n"]: types[FIELDS[own["n"]]](own.get("sv", own.get("v"))) for own in pack["e"]}
    return fields | {"time": int(pack["bt"]) / 1000}


def from_senml(name):
    packs = [json.loads(line) for line in lines(f"{name}.jsonl")]
    found = pd.DataFrame({"time": pack[0]["bt"]} | {e["n"]: e.get("v", e.get("vs")) for e in pack} for pack in packs)
    assert [pack[0]["bn"] for pack in packs] == [f"{name}:" for name in found[ID]]
    return found


def same(found, expected):
    found, expected = (table.reset_index(drop=True).dropna(axis=1, how="all") for table in (found, expected))
    assert len(expected) > 0
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, check_like=True, rtol=1e-9, atol=1e-9)


def in_range(rows):
    return rows.assign(**{name: rows[name].where(rows[name].between(*own)) for name, own in SETTINGS["limits"].items()})


def interpolated(rows):
    rows, window = rows.copy(), SETTINGS["interpolate_from"]
    for name in READINGS if window else []:
        means = rows[name].dropna().groupby(rows[ID]).transform(lambda own: own.rolling(window, min_periods=1).mean())
        rows[name] = rows[name].fillna(means.reindex(rows.index).groupby(rows[ID]).ffill())
    return rows


def sensors():
    return pd.read_csv("simulated-sensors.txt", sep="[:,]", names=[ID, "location", "type"], engine="python")


def known(rows, passed):
    """Of the ten others, the Bloom filter may let one through."""
    members = set(sensors()[ID])
    assert len(set(passed[ID]) - members) <= 1 < len(set(rows[ID]) - members)
    return rows[rows[ID].isin(members | set(passed[ID]))]


def blocks(rows, count):
    return rows.groupby([ID, rows.groupby(ID).cumcount() // count])


def averages(rows):
    return blocks(rows, SETTINGS["average_of"])[READINGS].mean().reset_index(ID)


def smoothed(rows):
    def posterior(values):
        estimate, variance = 0.0, 30.0
        for value in values:
            precision = 1 / (variance + 0.125) + 1 / 0.32
            estimate, variance = (estimate / (variance + 0.125) + value / 0.32) / precision, 1 / precision
            yield estimate

    return rows.assign(**rows.groupby(ID)[READINGS].transform(lambda own: list(posterior(own))))


def with_trends(rows):
    rows, to_line = rows.copy(), np.linalg.pinv(np.vander(np.arange(10), 2))
    for name in READINGS:
        slope, start = to_line @ np.stack([rows.groupby(ID)[name].shift(9 - at) for at in range(10)])
        rows[f"{name}_slope"], rows[f"{name}_forecast"] = slope, start + (9 + SETTINGS["ahead"]) * slope
    return rows


def by_key(found):
    return found.sort_values("key", kind="stable").drop(columns=["time", "start"]).rename(columns={"key": ID})


def check_plots(plots, rows, names):
    """Each plot's lines are its group's values, scaled alike, to a pixel. `plots` are by their files' names."""
    groups = [group[names].to_numpy().T.ravel() for _, group in blocks(rows, SETTINGS["group"])]
    order = sorted(plots, key=lambda name: (name[: name.index("-2015-")], pd.Timestamp(name[name.index("2015-") : -4])))
    assert len(order) == len(groups)
    for name, values in zip(order, groups, strict=True):
        svg, values = ElementTree.fromstring(plots[name]), values[~np.isnan(values)]
        drawn = [own.get("points").split() for own in svg.iterfind(".//{*}polyline[@stroke-width='2']")]
        heights = [int(point.split(",")[1]) for points in drawn for point in points]
        assert len(heights) == len(values), name
        if len(set(heights)) > 1:
            line = np.polynomial.Polynomial.fit(values, heights, 1)
            assert line.coef[1] < 0 and np.abs(line(values) - heights).max() < 1.1, name


def files(folder, pattern="*.*"):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob(pattern))}


def unzipped(folder, most):
    archives = [zipfile.ZipFile(path) for path in sorted(Path(folder).glob("*.zip"))]
    assert max(len(archive.namelist()) for archive in archives) <= most
    return {name: archive.read(name) for archive in archives for name in archive.namelist()}


def check_regression(found, examples):
    """The predictions fit as well as those of least squares, and so are the same where the examples decide them."""
    x = examples[SETTINGS["features"]]
    [known, new] = [((own[x.columns] - x.mean()) / x.std()).fillna(0).assign(one=1) for own in (x, found)]
    expected = new @ np.linalg.lstsq(known, examples[LABEL])[0]
    gap = np.abs(found["prediction"] - expected) / examples[LABEL].std()
    assert gap.quantile(0.9) < 0.02, gap.describe()


def check_tree(found, examples):
    """Equally good splits are chosen differently, so a few classes may differ."""
    from sklearn.tree import DecisionTreeClassifier

    x = examples[SETTINGS["features"]]
    quarters = np.searchsorted(examples[LABEL].quantile([0.25, 0.5, 0.75]), examples[LABEL])
    tree = DecisionTreeClassifier(max_depth=6, min_samples_leaf=5, random_state=0)
    shares = [1 - tree.fit(x, quarters == own).predict_proba(found[x.columns])[:, 0] for own in range(4)]
    agreement = np.mean(found["class"] == [f"q{own + 1}" for own in np.argmax(shares, axis=0)])
    assert agreement > (0.85 if len(examples) > 500 else 0.75), agreement


def tasks(rows):
    same(read("SML"), rows)
    same(read("XML"), rows.drop(columns="time"))
    same(from_senml("C2S"), rows)
    same(read("ANN"), rows.merge(sensors(), how="left"))
    same(read("BLF"), known(rows, read("BLF")))
    same(read("RGF"), in_range(rows))
    same(read("INP"), interpolated(in_range(rows)))
    same(by_key(read("AVG")), averages(rows))
    same(by_key(read("ACC")), blocks(rows, SETTINGS["group"])[READINGS].agg(list).reset_index(ID))
    same(read("KAL"), smoothed(rows))
    same(read("SLR"), with_trends(rows))
    # Three standard errors.
    np.testing.assert_allclose(read("DAC")["distinct"], (~rows[ID].duplicated()).cumsum(), rtol=0.03, atol=1)
    np.testing.assert_allclose(read("SOM")["moment"].iloc[-1], sum(n * n for n in Counter(rows[LABEL]).values()), 0.06)
    check_plots(files("plots"), rows, READINGS)

    same(query(f"select * from {stream}_history order by rowid"), rows)
    for name, length in [("ATL", 1), ("ATR", 100)]:
        expected = rows.iloc[[7 * tick + at for tick in range(50) for at in range(length)]]
        same(read(name)[list(FIELDS)], expected[list(FIELDS)])
    sent = [line.encode() for line in lines("raw.jsonl")]
    stored = files(f"store/{stream}")
    assert list(stored.values()) == sent and unzipped("archives", 100) == stored == unzipped("store", 100)
    assert files(f"fetched/{stream}") == dict(list(stored.items())[:50])

    if "features" in SETTINGS:
        batch = SETTINGS["batch"]
        for check, fixed, renewed in [(check_regression, "MLR", "by-MLT"), (check_tree, "DTC", "by-DTT")]:
            check(read(fixed)[1:], rows[:1000])
            found = read(renewed)
            assert found.iloc[:batch, -2:].isna().all(axis=None)
            for start in (batch, 2 * batch):
                check(found[start : start + batch], rows[start - batch : start])


def applications(rows):
    published = from_senml("to_senml")
    cleaned = interpolated(in_range(known(rows, published))).merge(sensors(), how="left")
    same(published, cleaned)
    same(query(f"select * from {stream} order by rowid"), cleaned)

    plots = unzipped(f"store/{stream}-plots", 10)
    counts = pd.DataFrame({ID: "all", "sensors": (~rows[ID].duplicated()).cumsum()})
    for branch, table, names in [
        ("averages/", averages(rows), READINGS),
        ("forecasts/", with_trends(smoothed(rows)), [f"{name}_forecast" for name in READINGS]),
        ("sensors/", counts, ["sensors"]),
    ]:
        check_plots({name: svg for name, svg in plots.items() if name.startswith(branch)}, table, names)


def learning(rows):
    table, classes, errors = query(f"select * from {stream}"), read("classify"), read("error")
    for found, column, check in [(classes, "class_model", check_tree), (errors, "prediction_model", check_regression)]:
        # Each file ends where the run was stopped.
        same(found[list(FIELDS)][: len(rows)], rows[list(FIELDS)][: len(found)])
        models = found[column].fillna("")
        assert models.is_monotonic_increasing and models.nunique() == 3
        for model, start in zip(models.unique()[1:], [ORIGIN, ORIGIN + 10], strict=True):
            examples = table[table["time"].between(start, start + 10, inclusive="left")].dropna(subset=LABEL)
            complete = examples[SETTINGS["features"]].notna().all(axis=None)
            if complete or check is check_regression:
                check(found[models == model], examples)

    errors["time"], count = pd.to_datetime(errors["time"], format="ISO8601"), SETTINGS["average_of"]
    means = (
        blocks(errors, count).agg(time=("time", "last"), mean=(LABEL, "mean"), count=(LABEL, "size")).reset_index(ID)
    )
    means = pd.merge_asof(errors, means[means["count"] == count].sort_values("time"), on="time", by=ID)["mean"]
    np.testing.assert_allclose(errors["average"].astype(float), means, atol=1e-9)
    expected = (errors[LABEL] - errors["prediction"]) / errors["average"].replace(0, np.nan)
    np.testing.assert_allclose(errors["error"].astype(float), expected)


messages = pd.DataFrame(map(message, lines("raw.jsonl")))
for file in recording:
    looped = pd.DataFrame(message(line.split(",", 1)[1]) for line in lines(file)).drop(columns=[ID, "time"])
    same(messages.drop(columns=[ID, "time"]), looped.iloc[messages.index % len(looped)])
assert messages[ID].nunique() <= 20
globals()[what](messages)
