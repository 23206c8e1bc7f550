"""Measures `pipelines/home.toml` on Mosquitto: memory, processor time, and how soon a prediction follows its step.

python benches/home.py [--program PATH]

The home is simulated, and sends a message a second. Four weeks of history make its models serve and fill its memory.
Memory is the highest proportional set size of all processes in a minute, so nothing else may be running the program.
"""

import argparse
import math
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

HOME = Path(__file__).resolve().parent.parent / "pipelines/home.toml"
DEVICES = 30
HISTORY = "presence.history=history.csv"


def is_present(step: int) -> bool:
    return random.Random(step // 37).random() < 0.4


def write_history(path: Path, step: int, steps: int) -> None:
    with path.open("w") as table:
        table.write("entity_id,state,last_changed\n")
        for number in range(int(time.time()) // step - steps, int(time.time()) // step):
            warmth = 20 + is_present(number) + math.sin(number / 200) + random.random()
            table.write(f"sensor.room0_temperature,{warmth:.1f},{number * step}\n")
            table.write(f"binary_sensor.hall_occupancy,{'on' if is_present(number) else 'off'},{number * step}\n")


@contextmanager
def running(command: list[str], folder: Path) -> Iterator[int]:
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def family(pid: int) -> list[Path]:
    own = Path(f"/proc/{pid}")
    children = [child for task in own.glob("task/*/children") for child in task.read_text().split()]
    return [own, *(Path(f"/proc/{child}") for child in children)]


def megabytes(pid: int, field: str) -> float:
    lines = [line for own in family(pid) for line in (own / "smaps_rollup").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6


def seconds_used(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for own in family(pid) for task in own.glob("task/*/schedstat")) / 1e9


class Figures(NamedTuple):
    megabytes: float
    without_files: float
    share_of_core: float
    delays_ms: list[float]


class Home:
    """Sends the sensors' messages to a broker, and hears the predictions."""

    def __init__(self, folder: Path, port: int, step: int) -> None:
        self.folder, self.port, self.step = folder, port, step
        self.delays: list[float] = []
        self.is_served = False
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = self.hear
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("mlflow-iot/home/probability")

    def hear(self, _client: object, _data: object, message: MQTTMessage) -> None:
        self.delays.append(1000 * (time.time() % self.step))
        self.is_served |= message.payload != b"None"

    def live(self, seconds: float, pid: int) -> list[tuple[float, float]]:
        """Gives the run's megabytes after each visit, with and without the pages of files."""
        until, sizes = time.time() + seconds, []
        while time.time() < until:
            present, room = is_present(int(time.time()) // self.step), random.randrange(DEVICES)
            self.client.publish(f"zigbee2mqtt/room{room}", f'{{"temperature":{20 + present},"linkquality":90}}', 1)
            self.client.publish("zigbee2mqtt/hall", f'{{"occupancy":{str(present).lower()},"battery":90}}', 1)
            time.sleep(2 * random.random() + 1)
            sizes.append((megabytes(pid, "Pss"), megabytes(pid, "Pss_Anon")))
        return sizes

    def measure(self, program: str, settings: list[str]) -> Figures:
        """Starts or continues the run. With history, it waits until a model serves."""
        settings = [f"MQTT_URL=mqtt://127.0.0.1:{self.port}", f"presence.step={self.step}s", *settings]
        command = [program, "run", "home.toml", *(word for own in settings for word in ["--set", own])]
        with running(command, self.folder) as pid:
            deadline = time.time() + 600
            while HISTORY in settings and not self.is_served:
                assert time.time() < deadline, "no model serves"
                self.live(1, pid)
            self.live(10, pid)
            self.delays.clear()
            began, used = time.time(), seconds_used(pid)
            sizes = self.live(60, pid)
            return Figures(*max(sizes), (seconds_used(pid) - used) / (time.time() - began), self.delays.copy())


@contextmanager
def new_home(step: int) -> Iterator[Home]:
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as free:
        folder = Path(scratch)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        (folder / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
        write_history(folder / "history.csv", step, 28 * 1440)
        shutil.copy(HOME, folder)
        broker = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or "mosquitto"
        with running([broker, "-c", "broker.conf"], folder):
            time.sleep(1)
            home = Home(folder, port, step)
            home.client.loop_start()
            yield home
            home.client.loop_stop()


def is_light(state: str, figures: Figures) -> bool:
    memory, own, share, _ = figures
    print(f"{state}: {memory:.1f} MB (target 60), {own:.1f} of them not from files, ", end="")
    print(f"{100 * share:.2f}% of a core (target 1)", flush=True)
    return memory < 60 and share < 0.01


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="mlflow-iot")
    program = str(Path(shutil.which(parser.parse_args().program) or "").resolve())
    with new_home(60) as home:
        met = [is_light("No history", home.measure(program, []))]
    with new_home(60) as home:
        met += [is_light(state, home.measure(program, [HISTORY])) for state in ["Four weeks", "After a restart"]]
    with new_home(1) as home:
        delays = home.measure(program, [HISTORY, "presence.batcher.every=1h"]).delays_ms
    print(f"From a step's end to the subscriber: median {statistics.median(delays):.1f} ms, ", end="")
    print(f"worst of {len(delays)} {max(delays):.1f} ms (target 50)")
    return int(not all(met) or max(delays) >= 50)


if __name__ == "__main__":
    sys.exit(main())
