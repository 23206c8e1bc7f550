"""Measures `pipelines/home.toml` on Mosquitto: memory, processor time, and how soon a prediction follows its step.

python benches/home.py [--program PATH]

The home is simulated, and starts from four weeks of history, so that its models serve and its memory is full.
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
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

HOME = Path(__file__).resolve().parent.parent / "pipelines/home.toml"
DEVICES = 30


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


def megabytes(pid: int) -> float:
    lines = [line for own in family(pid) for line in (own / "smaps_rollup").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6


def seconds_used(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for own in family(pid) for task in own.glob("task/*/schedstat")) / 1e9


def measure(program: str, step: int, seconds: int, settings: list[str]) -> tuple[float, float, list[float]]:
    """Gives the megabytes, the share of a core, and each prediction's delay in milliseconds."""
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as free:
        folder, delays, served = Path(scratch), [], threading.Event()
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        (folder / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
        write_history(folder / "history.csv", step, 28 * 1440)
        shutil.copy(HOME, folder)
        settings = [
            f"MQTT_URL=mqtt://127.0.0.1:{port}",
            "presence.history=history.csv",
            f"presence.step={step}s",
            *settings,
        ]
        command = [program, "run", "home.toml", *(word for own in settings for word in ["--set", own])]
        broker = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or "mosquitto"
        with running([broker, "-c", "broker.conf"], folder), running(command, folder) as pid:
            time.sleep(1)
            client = Client(CallbackAPIVersion.VERSION2)

            def hear(_client: object, _data: object, message: MQTTMessage) -> None:
                delays.append(1000 * (time.time() % step))
                if message.payload != b"None":
                    served.set()

            client.on_message = hear
            client.connect("127.0.0.1", port)
            client.subscribe("mlflow-iot/home/probability")
            client.loop_start()

            def live(until: float) -> None:
                while time.time() < until:
                    present = is_present(int(time.time()) // step)
                    room = random.randrange(DEVICES)
                    client.publish(f"zigbee2mqtt/room{room}", f'{{"temperature":{20 + present},"linkquality":90}}', 1)
                    client.publish("zigbee2mqtt/hall", f'{{"occupancy":{str(present).lower()},"battery":90}}', 1)
                    time.sleep(2 * random.random() + 1)

            for _ in range(300):
                if not served.is_set():
                    live(time.time() + 1)
            assert served.is_set(), "no model serves"
            live(time.time() + 10)
            delays.clear()
            began, used = time.time(), seconds_used(pid)
            live(began + seconds)
            client.loop_stop()
            return megabytes(pid), (seconds_used(pid) - used) / (time.time() - began), delays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="mlflow-iot")
    program = str(Path(shutil.which(parser.parse_args().program) or "").resolve())
    memory, share, _ = measure(program, 60, 60, [])
    print(f"A message a second: {memory:.1f} MB (target 60), {100 * share:.2f}% of a core (target 1)", flush=True)
    _, _, delays = measure(program, 1, 60, ["presence.batcher.every=1h"])
    print(f"From a step's end to the subscriber: median {statistics.median(delays):.1f} ms, ", end="")
    print(f"worst of {len(delays)} {max(delays):.1f} ms (target 50)")
    return int(memory >= 60 or share >= 0.01 or max(delays) >= 50)


if __name__ == "__main__":
    sys.exit(main())
