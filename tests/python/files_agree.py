"""Check rows.csv against what pandas makes of one of the public tables: files_agree.py PATH."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

path = Path(sys.argv[1])
ours = pd.read_csv("rows.csv", parse_dates=["time"])


def by_step(table, times, step, houses=None):
    return table.groupby([times.dt.floor(step)] + ([] if houses is None else [houses]))


def shelly():
    table = pd.read_csv(path).drop_duplicates()
    return by_step(table.iloc[:, 1:], pd.to_datetime(table.iloc[:, 0], utc=True), "10min").sum()


def chronograf():
    table = pd.read_csv(path)
    return table.set_index(pd.to_datetime(table["time"], utc=True)).iloc[:, 1:].diff()


def fluvius():
    table = pd.read_csv(path, sep=";", decimal=",")
    wall = pd.to_datetime(table["Van datum"] + " " + table["Van tijdstip"], dayfirst=True)
    is_first = ~table.duplicated(["Van datum", "Van tijdstip", "Register"])
    table["time"] = wall.dt.tz_localize("Europe/Brussels", ambiguous=is_first.to_numpy()).dt.tz_convert("UTC")
    return table.assign(name=table["Meter"] + table["Register"]).pivot(index="time", columns="name", values="Volume")


def telemetry():
    table = pd.json_normalize(json.loads(path.read_text()))
    times = pd.to_datetime(table["ts"], unit="s", utc=True)
    steps = by_step(table.filter(like="data.").astype(float), times, "1min", table["device"])
    return steps.mean().assign(**steps[["data.light", "data.motion"]].max())


def senml(house, step, held=0):
    """A house's last values stand for `held` further steps."""
    times, rows = [], []
    for line in path.read_text().splitlines():
        time, message = line.split(",", 1)
        times.append(int(time))
        rows.append({item["n"]: item.get("v", item.get("sv")) for item in json.loads(message)["e"]})
    table, times = pd.DataFrame(rows), pd.to_datetime(pd.Series(times), unit="ms", utc=True)
    numbers = table.apply(pd.to_numeric, errors="coerce").dropna(axis=1, thresh=len(table) // 2)
    steps = by_step(numbers.loc[times.sort_values(kind="stable").index], times, step, table[house])
    if not held:
        return steps.mean()
    return steps.mean().combine_first(steps.last().unstack().asfreq(step).ffill(limit=held).stack())


def occupancy():
    table = pd.concat([pd.read_csv(file) for file in path.iterdir()], ignore_index=True)
    return table.set_index(pd.to_datetime(table.pop("date"), utc=True).dt.round("1min"))


def room():
    table = pd.read_csv(next(path.iterdir()))
    table["occupancy"] = table.pop("Room_Occupancy_Count") > 0
    steps = by_step(table.iloc[:, 2:], pd.to_datetime(table["Date"] + " " + table["Time"], utc=True), "1min")
    return steps.mean().assign(**steps[["S6_PIR", "S7_PIR", "occupancy"]].max())


def history():
    """A state is on in a minute if it was reported in it, or else if it was the last one before."""
    table = pd.concat(map(pd.read_csv, [path] if path.is_file() else path.glob("*.csv")), ignore_index=True)
    table["time"] = pd.to_datetime(table["last_changed"], utc=True).dt.floor("1min")
    minutes, columns = pd.date_range(table["time"].min(), table["time"].max(), freq="1min"), {}
    for entity, log in table.groupby("entity_id"):
        states = set(log["state"]) - {"unavailable", "unknown"}
        for state in states - {"off"}:
            is_on = (log["state"] == state).astype(float).where(log["state"].isin(states))
            held = is_on.fillna(-1).groupby(log["time"]).last().reindex(minutes).ffill().replace(-1, np.nan)
            name = entity if state == "on" else f"{entity}_{state}"
            columns[name] = is_on.groupby(log["time"]).max().reindex(minutes).fillna(held)
    return pd.DataFrame(columns)


def letters(name):
    return "".join(filter(str.isalnum, name.lower()))


theirs = {
    "shelly_em3_phaseA": shelly,
    "chronograf": chronograf,
    "fluvius_semicolon": fluvius,
    "raw_data_large": telemetry,
    "SYS_sample_data_senml": lambda: senml("source", "30s"),
    "FIT_sample_data_senml": lambda: senml("subjectId", "1s"),
    "TAXI_sample_data_senml": lambda: senml("hack_license", "1h", held=4),
    "uci-occupancy": occupancy,
    "uci-room-occupancy": room,
    "home-assistant": history,
    "hallway_motion_sensor": history,
}[path.stem]()
theirs = theirs.dropna(how="all").rename(columns=letters).sort_index()
ours = ours.set_index(["time", "house"]).sort_index()
assert list(ours.index.get_level_values(0)) == list(theirs.index.get_level_values(0)), (ours, theirs)
compared = set()
for name in ours:
    twins = [other for other in theirs if other.endswith(letters(name))]
    if twins:
        twin = min(twins, key=len)
        np.testing.assert_allclose(ours[name], theirs[twin].astype(float), rtol=1e-9, atol=1e-9, err_msg=name)
        compared.add(twin)
print(len(compared), "of", len(theirs.columns))
