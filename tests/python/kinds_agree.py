"""Compares what the stages of tests/kinds.toml sent with SQLite's answers, or with plain loops where SQL has none."""

import json
import sqlite3
import statistics
from pathlib import Path

sent = json.loads(Path("sent.json").read_text())
db = sqlite3.connect(":memory:")
rows = {}
for name in "ab":
    lines = map(json.loads, Path(f"{name}.jsonl").read_text().splitlines())
    rows[name] = [(line["room"], line["time"], line["id"], line["v"], line["own"]) for line in lines]
    db.execute(f"create table {name} (room, t, id, v, own)")
    db.executemany(f"insert into {name} values (?, ?, ?, ?, ?)", rows[name])


def aggregate(name, function, least):
    class Values(list):
        def step(self, value):
            self.extend([] if value is None else [value])

        def finalize(self):
            return function(self) if len(self) >= least else None

    db.create_aggregate(name, 1, Values)


aggregate("stdev", statistics.stdev, 2)
aggregate("middle", statistics.median, 1)


def agree(port, fields, expected, ordered=False):
    def plain(row):
        return repr([round(cell + 0.0, 5) + 0.0 if isinstance(cell, int | float) else cell for cell in row])

    expected = db.execute(expected).fetchall() if isinstance(expected, str) else expected
    found = sent[port if "." in port else f"{port}.out"]
    found = [[key, time / 1e6, *(cells[field] for field in fields.split())] for key, time, cells in found]
    found, expected = ([plain(row) for row in own] for own in (found, expected))
    found, expected = (found, expected) if ordered else (sorted(found), sorted(expected))
    assert expected and found == expected, (
        port,
        [row for row in found + expected if (row in found) != (row in expected)],
    )


KEPT = "v > 0 and id % 3 != 0"
FIGURES = "count(v), sum(v), min(v), max(v), avg(v)"
agree("periodic", "n", [(str(key), 1699999200 + 7 * n, n) for n in range(50) for key in range(3)], True)
agree("map", "w v", "select cast(id % 2 as text), t, v * 2 + id / 4.0, -v * 2 - id / 4.0 from a", True)
agree("filter", "id", f"select room, t, id from a where {KEPT}", True)
agree("route.high", "id", "select room, t, id from a where v > 1", True)
agree("route.low", "id", "select room, t, id from a where v > 0 and v <= 1", True)
agree("route.other", "id", "select room, t, id from a where v <= 0 or v is null", True)
agree("select", "number item", "select room, t, id, '' || id from a union all select room, t, id, '2' from a")
agree("dedupe", "id", "select room, t, min(id) from a where v is not null group by room, v")
agree(
    "changes",
    "id",
    f"""select room, t, id from (select *, lag(v) over (partition by room order by id) as last from a where {KEPT})
    where v is not last""",
)
agree("tumbling", "n sum low high mean", f"select room, t / 30 * 30 + 30 as stop, {FIGURES} from a group by 1, 2")
agree(
    "sliding",
    "n sum low high mean std median",
    f"""with stops as (select distinct t / 20 * 20 + column1 as stop from a, (values (20), (40), (60)))
    select room, stop, {FIGURES}, stdev(v), middle(v) from a join stops on t < stop and t >= stop - 50 group by 1, 2""",
)
agree(
    "activity",
    "n sum low high mean",
    f"""with marked as (select *, t - lag(t, 1, 0) over (partition by room order by id) >= 10 as opens from a)
    select room, max(t) + 10, {FIGURES} from (select *, sum(opens) over (partition by room order by id) as run from marked)
    group by room, run""",
)
agree(
    "join",
    "a_id b_id",
    """select coalesce(a.room, b.room), coalesce(max(a.t, b.t), a.t + 5, b.t + 5), a.id, b.id
    from a full join b on a.room = b.room and abs(a.t - b.t) <= 5""",
)


def latest(own, other, before):
    return f"(select max(id) from {other} where room = {own}.room and t {before} {own}.t and t > {own}.t - 10)"


agree("first", "a_id b_id", f"select room, t, id, {latest('a', 'b', '<=')} from a order by t, room, id", True)
both = (
    f"select room, t, id, {latest('a', 'b', '<')} from a union all select room, t, {latest('b', 'a', '<=')}, id from b"
)
agree("any", "a_id b_id", both)
merged = "select room, t, id, 0 as side from a union all select room, t, id, 1 from b order by t, side, id"
agree("merge", "id", f"select room, t, id from ({merged})", True)
agree(
    "loop",
    "id",
    """select room, t + 20 * column1, id + 1000 * column1 from a, (values (0), (1), (2))
    where t + 20 * column1 <= (select max(t) from a)""",
)
agree("exec", "id v", "select room, t, id, v from a", True)
agree(
    "retime",
    "id",
    "select room, own, id from a where own >= coalesce((select max(own) - 4 from a e where e.id < a.id), 0) order by 2, 3",
    True,
)

counted, expiring, passed, fresh, pairs = [], [], [], [], []
for room in {row[0] for row in rows["a"]}:
    own = [row[1:4] for row in rows["a"] if row[0] == room]
    stop = 0
    for stop in range(6, len(own) + 1, 4):
        ids = [row[1] for row in own[stop - 6 : stop]]
        counted.append((room, own[stop - 1][0], ids[0], ids[-1], ids))
    if stop < len(own):
        ids = [row[1] for row in own[stop - 2 :]]
        counted.append((room, own[-1][0] + 86400, ids[0], ids[-1], ids))
    held, period, seen = [], [], {}
    for (time, number, value), (following, *_) in zip(own, [*own[1:], (2**40,)], strict=True):
        held.append(number)
        if len(held) == 3 or following - time >= 40:
            expiring.append((room, time if len(held) == 3 else time + 40, held))
            held = []
        period = [*period, time] if period and time < period[0] + 20 else [time]
        passed += [(room, time, number)] * (len(period) <= 2)
        if (value or 0) > 0 and number % 3 and time >= seen.get(value, 0) + 60:
            seen[value] = time
            fresh.append((room, time, number))
    waiting = {}
    for _, time, number, side in (row for row in db.execute(merged) if row[0] == room):
        waiting = {other: entry for other, entry in waiting.items() if time - entry[0] < 10} | {side: (time, number)}
        if len(waiting) == 2:
            pairs.append((room, time, waiting.pop(0)[1], waiting.pop(1)[1]))
agree("counted", "first last all", counted)
agree("expiring", "all", expiring)
agree("throttle", "id", passed)
agree("throttle.excess", "id", [row[:3] for row in rows["a"] if row[:3] not in passed])
agree("brief", "id", fresh)
agree("all", "a_id b_id", pairs)
