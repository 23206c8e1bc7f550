#!/usr/bin/env python3
"""Time whole runs and links beside their peers.

    python benches/speed.py target/release/mlflow-iot [--only paper,round_trip]

The exit status is 1 when a target is missed. It needs Linux, two cores, Mosquitto, paho-mqtt and what pipeline.py needs.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pipeline import DATA, HOUSE, ROOT, TRANSPORTS, Bench, Figure, example, main, watch

REPEATS = 3


def paper(bench: Bench) -> Iterator[Figure]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    settings = bench.scratch / "mosquitto.conf"
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_packet_size 200000000\nlog_dest none\n")
    with subprocess.Popen(["mosquitto", "-c", settings]) as broker:
        try:
            time.sleep(0.5)
            command = [sys.executable, ROOT / "benches/peers/paper.py", HOUSE, DATA.parent / "reference", port]
            threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
            peer = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, env=os.environ | threads)
            seconds, memory = watch(peer)
        finally:
            broker.terminate()
    theirs = json.loads(peer.communicate()[0])
    yield Figure("Python: seconds", seconds)
    yield Figure("Python: peak MB", memory / 1e6)
    yield Figure("Python: MCC", theirs["mcc"])
    for transport in TRANSPORTS:
        process, out = bench.start(example("paper"), "--data", HOUSE, "--transport", transport)
        own_seconds, own_memory = watch(process)
        ours = json.loads((out / "summary.json").read_text())
        yield Figure(f"{transport}: rounds", ours["rounds"], least=theirs["rounds"], most=theirs["rounds"])
        yield Figure(f"{transport}: MCC", ours["mcc"])
        yield Figure(f"{transport}: times faster", seconds / own_seconds, least=30)
        yield Figure(f"{transport}: share of the memory", own_memory / memory, most=0.1)


def round_trip(bench: Bench) -> Iterator[Figure]:
    command: list[str | Path] = [bench.binary, "bench", "links", "--sizes", "64,1024,20969", "--json"]
    times: dict[tuple[str, int, str], list[int]] = {}
    for _ in range(REPEATS):
        for result in json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["results"]:
            for rank in ["p50", "p99"]:
                times.setdefault((result["way"], result["size"], rank), []).append(result["rtt_us"][rank])
    for (way, size, rank), own in times.items():
        if way in ["links-zenoh", "links-mqtt-qos0"]:
            ratio = statistics.median(own) / statistics.median(times[way.removeprefix("links-"), size, rank])
            yield Figure(f"{way}, {size} bytes, {rank} against the bare client", ratio, most=1.5)


def wire(bench: Bench) -> Iterator[Figure]:
    """The peer's bytes are its messages alone, with no topics, headers or second connection."""
    rows = bench.scratch / "rows.csv"
    pipeline = ROOT / "pipelines" / "pipeline.toml"
    export: list[str | Path] = [bench.binary, "datasets", "export", pipeline, "--data", HOUSE, "--to", rows]
    subprocess.run(export, check=True, capture_output=True)
    messages = len(pd.read_csv(rows).to_json(orient="records", lines=True).replace("\n", "").encode())
    for transport in TRANSPORTS:
        links = bench.run(example("pipeline"), "--data", HOUSE, "--transport", transport).summary["links"]
        sent = sum(link["wire_bytes"] for link in links if "gateway" in link["from"])
        yield Figure(f"{transport}: the gateway's wire bytes against JSON", sent / messages, most=0.1)


def default(bench: Bench) -> Iterator[Figure]:
    for transport in TRANSPORTS:
        began = time.perf_counter()
        process, out = bench.start(example("pipeline"), "--transport", transport)
        while not any(log.stat().st_size > 100 for log in out.glob("results/*/*.log")) and process.poll() is None:
            time.sleep(0.005)
        first = time.perf_counter() - began
        seconds, memory = watch(process)
        yield Figure(f"{transport}: seconds until a row has passed every stage", first, most=0.5)
        yield Figure(f"{transport}: seconds", first + seconds, most=30)
        yield Figure(f"{transport}: peak MB of all processes", memory / 1e6, most=150)


def cores(bench: Bench) -> Iterator[Figure]:
    usual, seconds = os.sched_getaffinity(0), []
    for count in [1, 2]:
        os.sched_setaffinity(0, sorted(usual)[:count])
        seconds.append(bench.run(example("pipeline")).seconds)
    os.sched_setaffinity(0, usual)
    yield Figure("two cores against one", seconds[0] / seconds[1], least=1.7)


if __name__ == "__main__":
    sys.exit(main(__doc__, [paper, round_trip, wire, default, cores]))
