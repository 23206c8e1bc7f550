"""RIoTBench's ETL and STATS on CITY for Bytewax, without recovery: `python riot_bytewax.py etl|stats FILE`."""

import math
import sys
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import bytewax.operators as op
import orjson
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main

Message = dict[str, Any]
LIMITS = {
    "temperature": (-12.5, 43.1),
    "humidity": (10.7, 95.2),
    "light": (1345, 26282),
    "dust": (186.61, 5188.21),
    "airquality_raw": (17, 363),
}
REGISTERS = 1 << 14


def parse(line: str) -> Message:
    pack = orjson.loads(line.partition(",")[2])
    return {own["n"]: own.get("sv") or float(own["v"]) for own in pack["e"]} | {"time": pack["bt"] / 1000}


def in_range(message: Message) -> Message:
    for name, (low, high) in LIMITS.items():
        if not low <= message[name] <= high:
            message[name] = None
    return message


def bloom(members: list[str]) -> Callable[[Message], bool]:
    bits = bytearray(10 * len(members))

    def places(name: str) -> list[int]:
        start, step = divmod(hash(name), 1 << 32)
        return [(start + turn * step) % len(bits) for turn in range(7)]

    for place in (place for member in members for place in places(member)):
        bits[place] = 1
    return lambda message: all(bits[place] for place in places(message["source"]))


def interpolate(state: Any, message: Message) -> tuple[Any, Message]:
    state = state or {name: deque(maxlen=5) for name in LIMITS}
    for name, latest in state.items():
        if message[name] is not None:
            latest.append(message[name])
        elif latest:
            message[name] = sum(latest) / len(latest)
    return state, message


def senml(message: Message) -> list[Message]:
    base = {"bn": message["source"] + ":", "bt": message.pop("time")}
    entries = [{"n": n, "vs" if type(v) is str else "v": v} for n, v in message.items() if v is not None]
    entries[0] |= base
    return entries


def average(state: Any, message: Message) -> tuple[Any, list[Message]]:
    state = [*(state or []), message]
    if len(state) < 5:
        return state, []
    start, time = (datetime.fromtimestamp(own["time"], UTC) for own in (state[0], message))
    means = {name: sum(own[name] for own in state) / 5 for name in LIMITS}
    return None, [{"key": message["source"], "time": time, "start": start} | means]


def forecast(state: Any, message: Message) -> tuple[Any, Message]:
    state, message = state or {name: [0.0, 30.0, deque(maxlen=10)] for name in LIMITS}, message.copy()
    for name, own in state.items():
        estimate, error, latest = own[0], own[1] + 0.125, own[2]
        gain = error / (error + 0.32)
        own[:2] = estimate + gain * (message[name] - estimate), (1 - gain) * error
        latest.append(own[0])
        slope = sum((at - 4.5) * value for at, value in enumerate(latest)) / 82.5 if len(latest) == 10 else math.nan
        message[name], message[f"{name}_slope"] = own[0], slope
        message[f"{name}_forecast"] = sum(latest) / 10 + 14.5 * slope
    return state, message


class Distinct:
    """HyperLogLog."""

    def __init__(self) -> None:
        self.registers, self.total, self.zeros, self.estimate = bytearray(REGISTERS), float(REGISTERS), REGISTERS, 0

    def add(self, message: Message) -> Message:
        rest, at = divmod(hash(message["source"]) % (1 << 64), REGISTERS)
        rank, old = 51 - rest.bit_length(), self.registers[at]
        if rank > old:
            self.registers[at], self.zeros = rank, self.zeros - (old == 0)
            self.total += 2.0**-rank - 2.0**-old
            raw = 0.7213 * REGISTERS**2 / self.total
            is_sparse = raw < 2.5 * REGISTERS and self.zeros > 0
            self.estimate = round(REGISTERS * math.log(REGISTERS / self.zeros) if is_sparse else raw)
        return {"time": message["time"], "distinct": self.estimate}


def write(name: str, stream: Any, form: Callable[[Any], object]) -> None:
    lines = op.map(f"format_{name}", stream, lambda item: ("", orjson.dumps(form(item)).decode()))
    op.output(f"write_{name}", lines, FileSink(Path(f"{name}.jsonl")))


def main(application: str, file: str) -> None:
    flow = Dataflow(application)
    messages = op.map("parse", op.input("lines", flow, FileSource(file)), parse)
    if application == "etl":
        rows = (line.split(":") for line in Path("sensors.txt").read_text().splitlines())
        table = {name: dict(zip(["location", "type"], rest.split(","), strict=True)) for name, rest in rows}
        messages = op.filter("bloom", op.map("range", messages, in_range), bloom(list(table)))
    keyed = op.key_on("sensor", messages, lambda message: message["source"])
    if application == "etl":
        write(
            "etl", op.stateful_map("interpolate", keyed, interpolate), lambda own: senml(own[1] | table.get(own[0], {}))
        )
    else:
        write("averages", op.stateful_flat_map("average", keyed, average), lambda own: own[1])
        write("forecasts", op.stateful_map("forecast", keyed, forecast), lambda own: own[1])
        write("sensors", messages, Distinct().add)
    run_main(flow)


if __name__ == "__main__":
    main(*sys.argv[1:])
