#!/usr/bin/env python3
"""Measure what each live home adds to its hub, before any readings: memory, CPU time and traffic.

    python benches/hub.py target/release/mlflow-iot

The homes run only their gateways, and all hosts are on loopback. It needs Linux, `ss`, psutil and what pipeline.py needs.
"""

import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

import psutil
from pipeline import Bench, Figure, main, proportional_bytes

HOMES = [10, 40]
SETTLING, WATCHED = 30, 20


def cpu_seconds(hub: psutil.Process) -> float:
    return float(sum(sum(own.cpu_times()[:2]) for own in [hub, *hub.children(recursive=True)]))


def wire_bytes(port: int, hub: psutil.Process) -> int:
    """The TCP payload on the connections that the homes have dialled."""
    inside = {own.pid for own in [hub, *hub.children(recursive=True)]}
    listed = subprocess.run(["ss", "-tipnHO", f"dport = :{port}"], check=True, capture_output=True, text=True).stdout
    outside = [line for line in listed.splitlines() if not inside & set(map(int, re.findall(r"pid=(\d+)", line)))]
    return sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", "".join(outside))))


def measure(bench: Bench, homes: int) -> tuple[float, float, float]:
    folder, names = bench.scratch / str(homes), [f"home-{number}" for number in range(homes)]
    folder.mkdir()
    with ExitStack() as stack:
        # A broker that never answers stands for silent sensors.
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        hosts = f"[hosts]\ncloud.address = '127.0.0.1:{port}'\n" + "".join(
            f"{own}.houses = ['{own}']\n" for own in names
        )
        stages = f"[stages.presence]\nbroker = '127.0.0.1:{silent}'\ngateway.per_home = true\nprocess = 'all'\n"
        (folder / "pipeline.toml").write_text(hosts + stages)
        deploy = [str(bench.binary), "deploy", "pipeline.toml", "--to", "systemd"]
        subprocess.run(deploy, cwd=folder, check=True, capture_output=True)
        for host in [*names, "cloud"]:
            command = [str(bench.binary), "node", "pipeline.toml", "--host", host]
            node = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(node.terminate)
        time.sleep(SETTLING)
        hub = psutil.Process(node.pid)
        cpu, wire = cpu_seconds(hub), wire_bytes(port, hub)
        time.sleep(WATCHED)
        return proportional_bytes(hub.pid), (cpu_seconds(hub) - cpu) / WATCHED, (wire_bytes(port, hub) - wire) / WATCHED


def home(bench: Bench) -> Iterator[Figure]:
    few, many = (measure(bench, homes) for homes in HOMES)
    memory, cpu, wire = ((more - less) / (HOMES[1] - HOMES[0]) for less, more in zip(few, many, strict=True))
    yield Figure("MB on the hub", memory / 1e6)
    yield Figure("percent of a core", 100 * cpu)
    yield Figure("MB a day on its line", wire * 86_400 / 1e6)


if __name__ == "__main__":
    sys.exit(main(__doc__, [home]))
