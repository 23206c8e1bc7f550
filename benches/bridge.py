#!/usr/bin/env python3
"""Measure pipelines/mqtt-to-postgres.toml against its targets, on a Mosquitto and a PostgreSQL of its own.

    python benches/bridge.py target/release/mlflow-iot [--only throughput,latency,instances] [--seconds 10]

The exit status is 1 when a target is missed. The messages are read from the folder that MLFLOW_IOT_DATA names
(default: ../shared/data). All files are kept under TMPDIR, which should be on the disk that is to be measured.
"""

import argparse
import itertools
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import paho.mqtt.client as paho
import psutil
import psycopg
from paho.mqtt.enums import CallbackAPIVersion
from pipeline import DATA, ROOT, Figure

EXAMPLE = (ROOT / "pipelines" / "mqtt-to-postgres.toml").read_text()
FILTER = "telemetry/#"
QUEUED = 500_000
TARGET_RATE = 50_000
PAPER_RATES = [120, 235, 450, 845]
INSTANCES = [1, 2, 4, 8, 16]
BROKER = "allow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0\nmax_inflight_messages 10000\n"
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())
# PostgreSQL does not run as root.
POSTGRES_USER = "nobody" if os.geteuid() == 0 else None
# A message's time is padded to this many letters, so that its packet can be made beforehand.
TIME_WIDTH = 18


def wait_until(has_happened: Callable[[], object], patience: float = 120) -> bool:
    deadline = time.monotonic() + patience
    while not has_happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def running(*command: str | Path, **options: Any) -> Iterator[psutil.Popen]:
    process = psutil.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def text(value: str) -> bytes:
    return len(value).to_bytes(2) + value.encode()


def packet(kind: int, body: bytes) -> bytes:
    length = len(body)
    return bytes([kind, length] if length < 128 else [kind, length & 127 | 128, length >> 7]) + body


def connect(port: int, name: str, *, is_kept: bool = False) -> socket.socket:
    """A bare MQTT 3.1.1 client. A library would be slower than the broker."""
    client = socket.create_connection(("127.0.0.1", port))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.sendall(packet(0x10, text("MQTT") + bytes([4, 0 if is_kept else 2, 0, 0]) + text(name)))
    client.recv(4, socket.MSG_WAITALL)
    return client


def templates() -> list[bytes]:
    """A packet at QoS 1 for each message of the data set, which ends just before its `ts`."""

    def template(number: int, message: dict[str, Any]) -> bytes:
        del message["ts"]
        start = json.dumps(message, separators=(",", ":"))[:-1] + ',"ts":'
        body = text(f"telemetry/{message['device']}") + number.to_bytes(2) + start.encode()
        return packet(0x32, body + bytes(TIME_WIDTH + 1))[: -TIME_WIDTH - 1]

    messages = json.loads((DATA / "telemetry" / "raw_data_large.json").read_text())
    return list(itertools.starmap(template, enumerate(messages, 1)))


class Rig:
    """A broker, a database that syncs each commit, and bridges between them."""

    def __init__(self, binary: Path, seconds: float, stack: ExitStack) -> None:
        self.binary, self.seconds, self.templates = binary, seconds, templates()
        self.scratch, self.port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        self.scratch.chmod(0o777)
        port, options = free_port(), {"cwd": self.scratch, "user": POSTGRES_USER, "stdout": subprocess.DEVNULL}
        psutil.Popen(
            [POSTGRES / "initdb", "-D", "data", "--username=iot", "--auth=trust", "--no-locale"], **options
        ).wait()
        server = f"-D data -h 127.0.0.1 -p {port} -k . -c wal_level=logical".split()
        stack.enter_context(running(POSTGRES / "postgres", *server, stderr=subprocess.DEVNULL, **options))
        self.url = f"postgres://iot@127.0.0.1:{port}/postgres"
        wait_until(lambda: subprocess.call([POSTGRES / "pg_isready", "-qd", self.url]) == 0)
        self.database = stack.enter_context(psycopg.connect(self.url, autocommit=True))

    def ask(self, query: str) -> int:
        try:
            return int(next(self.database.execute(query))[0] or 0)
        except psycopg.errors.UndefinedTable:
            return 0

    def rows(self) -> int:
        return self.ask("SELECT count(*) FROM telemetry")

    def written(self) -> int:
        """What the sinks have dealt with. Counting the rows would slow them down."""
        return self.ask("SELECT sum(written) FROM mlflow_iot_positions")

    @contextmanager
    def afresh(self) -> Iterator[Path]:
        """A new broker, an empty database, and a folder for runs."""
        self.database.execute("DROP TABLE IF EXISTS telemetry, mlflow_iot_positions")
        self.database.execute("CHECKPOINT")
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            settings = Path(name) / "mosquitto.conf"
            settings.write_text(f"listener {self.port} 127.0.0.1\n{BROKER}")
            with running("mosquitto", "-c", settings, stderr=subprocess.DEVNULL) as broker:
                wait_until(broker.net_connections)
                yield Path(name)

    @contextmanager
    def bridges(self, folder: Path, pipeline: str = EXAMPLE, count: int = 1) -> Iterator[list[psutil.Process]]:
        """Gives all processes of the runs, once they listen."""
        (folder / "pipeline.toml").write_text(pipeline)
        variables = os.environ | {"MQTT_URL": f"mqtt://127.0.0.1:{self.port}", "DATABASE_URL": self.url}
        logs = [folder / f"{number}.log" for number in range(count)]
        with ExitStack() as stack:
            runs = []
            for log in logs:
                command = running(
                    *(self.binary, "run", "pipeline.toml", "--out", log.stem),
                    cwd=folder,
                    env=variables,
                    stderr=stack.enter_context(log.open("w")),
                )
                runs.append(stack.enter_context(command))
            if not wait_until(lambda: all("Listening to" in log.read_text() for log in logs), 20):
                sys.exit(logs[0].read_text())
            yield [process for run in runs for process in [run, *run.children()]]

    def publish(self, count: int, rate: float = float("inf")) -> float:
        """Sends messages whose `ts` is the time of sending, and gives the seconds until the broker had them all."""
        with connect(self.port, "sensors") as client:
            acknowledgements = threading.Thread(target=client.makefile("rb").read, args=[4 * count])
            acknowledgements.start()
            messages, began, sent, micros = itertools.cycle(self.templates), time.monotonic(), 0, 0
            while sent < count:
                due = min(count - sent, 1000, int(min(1e9, (time.monotonic() - began) * rate)) + 1 - sent)
                # No two messages share a time, which is part of the key.
                first = max(micros, time.time_ns() // 1000)
                micros, sent = first + due, sent + due
                client.sendall(b"".join(b"%b%18.6f}" % (next(messages), own / 1e6) for own in range(first, micros)))
                if due < 1000:
                    time.sleep(max(0.0005, began + sent / rate - time.monotonic()))
            acknowledgements.join()
            return time.monotonic() - began

    def keep_session(self, name: str) -> None:
        with connect(self.port, name, is_kept=True) as client:
            client.sendall(packet(0x82, b"\0\1" + text(FILTER) + b"\1"))
            client.recv(5, socket.MSG_WAITALL)

    @contextmanager
    def latencies(self) -> Iterator[list[float]]:
        """Gathers the milliseconds from each row's `ts` until logical decoding shows it, as it does once it is synced."""
        found: list[float] = []
        self.database.execute("SELECT pg_create_logical_replication_slot('seen', 'test_decoding')")
        options = ["--slot=seen", "--start", "--file=-", "--fsync-interval=0", "--no-loop"]
        command = [str(POSTGRES / "pg_recvlogical"), "-d", self.url, *options]
        with running(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as decoder:

            def watch() -> None:
                for line in decoder.stdout:
                    if sent := re.search(rb" ts\[double precision\]:([\d.]+)", line):
                        found.append(1000 * (time.time() - float(sent[1])))

            threading.Thread(target=watch).start()
            wait_until(lambda: self.ask("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"))
            yield found
        wait_until(lambda: not self.ask("SELECT count(*) FROM pg_replication_slots WHERE active"))
        self.database.execute("SELECT pg_drop_replication_slot('seen')")


def percentile(values: list[float], rank: int) -> float:
    return statistics.quantiles(values, n=100)[rank - 1]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """From the scheduler's own count, which is finer than the usual ticks."""
    threads = (path for process in processes for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def peak_megabytes(processes: list[psutil.Process]) -> float:
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


def disk(rig: Rig) -> Iterator[Figure]:
    times = []
    with (rig.scratch / "synced").open("ab", buffering=0) as file:
        for _ in range(1000):
            began = time.perf_counter()
            file.write(bytes(300))
            os.fsync(file.fileno())
            times.append(1000 * (time.perf_counter() - began))
    for rank in (50, 99):
        yield Figure(f"ms to append and sync, p{rank}", percentile(times, rank))


def bare_rate(rig: Rig, *, is_live: bool = False) -> float:
    """A subscriber that only acknowledges what the broker has queued for it, or what is being published."""
    with rig.afresh():
        rig.keep_session("bare")
        if is_live:
            threading.Thread(target=rig.publish, args=[QUEUED, TARGET_RATE]).start()
        else:
            rig.publish(QUEUED)
        began, count, unread = time.monotonic(), 0, b""
        with connect(rig.port, "bare", is_kept=True) as client:
            while count < QUEUED:
                unread, at, numbers = unread + client.recv(1 << 20), 0, [b""]
                # Every packet's length takes two bytes.
                while at + 3 <= len(unread):
                    end = at + 3 + (unread[at + 1] & 127) + (unread[at + 2] << 7)
                    if end > len(unread):
                        break
                    number = at + 5 + unread[at + 4]
                    numbers.append(unread[number : number + 2])
                    at = end
                client.sendall(b"\x40\x02".join(numbers))
                unread, count = unread[at:], count + len(numbers) - 1
        return QUEUED / (time.monotonic() - began)


def python_rate(rig: Rig) -> float:
    """A bridge that commits row by row, into the table that the example has made."""
    rig.database.execute("CREATE TABLE by_row (LIKE telemetry INCLUDING ALL)")

    def store(_client: object, _data: object, message: paho.MQTTMessage) -> None:
        row = json.loads(message.payload)
        values = [*row.pop("data").values(), *row.values()]
        rig.database.execute(f"INSERT INTO by_row VALUES ({', '.join(['%s'] * len(values))})", values)

    with rig.afresh():
        rig.keep_session("python")
        rig.publish(QUEUED // 10)
        client = paho.Client(CallbackAPIVersion.VERSION2, "python", clean_session=False)
        client.on_message = store
        client.connect("127.0.0.1", rig.port)
        began = time.monotonic()
        while time.monotonic() - began < min(rig.seconds, 5):
            client.loop(0.1)
        return rig.ask("SELECT count(*) FROM by_row") / (time.monotonic() - began)


def throughput(rig: Rig) -> Iterator[Figure]:
    bare = bare_rate(rig)
    target = min(TARGET_RATE, 0.7 * bare)
    yield Figure("messages a second that a bare subscriber drains", bare)
    with rig.afresh() as folder:
        # The first start makes the session for which the broker then queues.
        with rig.bridges(folder):
            pass
        rig.publish(QUEUED)
        began = time.monotonic()
        with rig.bridges(folder) as processes:
            wait_until(lambda: rig.written() >= QUEUED)
            rate = QUEUED / (time.monotonic() - began)
            yield Figure("messages a second that the example drains", rate, least=target)
            yield Figure("  missing rows", QUEUED - rig.rows(), least=0, most=0)
            yield Figure("  µs of CPU for each", 1e6 * cpu_seconds(processes) / QUEUED)
            yield Figure("  peak MB of all its processes", peak_megabytes(processes), most=80)
    python = python_rate(rig)
    yield Figure("messages a second that a Python bridge drains", python)
    yield Figure("  the example is faster by", rate / python, least=5)
    yield Figure("a bare subscriber's with the publisher running", bare_rate(rig, is_live=True))
    with rig.afresh() as folder, rig.bridges(folder) as processes:
        count, began = int(target * rig.seconds), time.monotonic()
        rig.publish(count, target)
        wait_until(lambda: rig.written() >= count)
        yield Figure("messages a second with the publisher running", count / (time.monotonic() - began))
        yield Figure("  missing rows", count - rig.rows(), least=0, most=0)
        yield Figure("  peak MB of all its processes", peak_megabytes(processes), most=80)


def paced(rig: Rig, rate: int, seconds: float, processes: list[psutil.Process]) -> tuple[float, list[float], float]:
    """The share that was delivered, the latencies, and the percent of a core that the bridges used."""
    # The table is made, and each instance prepares its statements.
    warm_up, count = 4 * len(processes), int(rate * seconds)
    rig.publish(warm_up, rate)
    wait_until(lambda: rig.rows() >= warm_up)
    with rig.latencies() as latencies:
        before = cpu_seconds(processes)
        took = rig.publish(count, rate)
        used = cpu_seconds(processes) - before
        wait_until(lambda: len(latencies) >= count, 10)
    return (rig.rows() - warm_up) / count, latencies, 100 * used / took


def latency(rig: Rig) -> Iterator[Figure]:
    with rig.afresh() as folder, rig.bridges(folder) as processes:
        delivered, latencies, _ = paced(rig, 1000, rig.seconds, processes)
    yield Figure("share delivered at 1,000 a second", delivered, least=1, most=1)
    yield Figure("ms from publisher to committed row, p50", percentile(latencies, 50))
    yield Figure("ms from publisher to committed row, p99", percentile(latencies, 99), most=10)


def instances(rig: Rig) -> Iterator[Figure]:
    """Prints a cell for each rate: the share delivered, the median latency, and each instance's CPU."""
    print("| instances |", *(f"{rate} a second |" for rate in PAPER_RATES))
    shared, least = EXAMPLE.replace("topics =", 'share = "bridges"\ntopics ='), 1.0
    for count in INSTANCES:
        cells = []
        with rig.afresh() as folder, rig.bridges(folder, shared, count) as processes:
            for rate in PAPER_RATES:
                delivered, latencies, cpu = paced(rig, rate, rig.seconds / 2, processes)
                cells.append(f"{delivered:.0%}, {percentile(latencies, 50):.1f} ms, {cpu / count:.1f}% |")
                least = min(least, delivered)
                rig.database.execute("TRUNCATE telemetry")
        print(f"| {count} |", *cells, flush=True)
    yield Figure("least share delivered", least, least=1)


BENCHES: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    bench.__name__: bench for bench in [disk, throughput, latency, instances]
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--only", default=",".join(BENCHES), help="names with commas between (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=10, help="of each paced load (default: %(default)s)")
    args = parser.parse_args()
    if unknown := set(args.only.split(",")) - set(BENCHES):
        parser.error(f"no benchmark named {', '.join(unknown)}")
    with ExitStack() as stack:
        rig = Rig(args.binary.resolve(), args.seconds, stack)
        results = [figure.show(name) for name in args.only.split(",") for figure in BENCHES[name](rig)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
