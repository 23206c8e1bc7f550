"""The protocol of pipelines/paper.toml in Python: a process per stage, with pandas, scikit-learn and paho-mqtt.

    python paper.py HOUSE.csv REFERENCE_FOLDER PORT

It is generous to the peer: rows travel and are predicted a thousand at a time. It prints its rounds and its MCC as
JSON. PORT is that of an MQTT broker on loopback, which nobody else may use, since the messages are pickled.
"""

import json
import pickle
import queue
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import paho.mqtt.client as mqtt

MODELS = ["lr", "svm", "knn", "tree", "forest", "mlp"]
READS = {
    "gateway": [],
    "aggregator": ["gateway"],
    "filler": ["aggregator"],
    "preprocessor": ["filler"],
    "batcher": ["preprocessor"],
    **{model: ["batches"] for model in MODELS},
    "comparator": MODELS,
    "evaluator": ["marked", "verdicts"],
}
LABEL, CHUNK, BATCH = "occupancy", 1000, 10_000


class Links:
    """A stream ends with None."""

    def __init__(self, port: int, topics: list[str]) -> None:
        self.inboxes: dict[str, queue.Queue[bytes]] = defaultdict(queue.Queue, {own: queue.Queue() for own in topics})
        subscribed: queue.Queue[None] = queue.Queue()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)  # type: ignore[attr-defined]
        self.client.on_message = lambda _client, _data, message: self.inboxes[message.topic].put(bytes(message.payload))
        self.client.on_subscribe = lambda *_: subscribed.put(None)
        self.client.connect("127.0.0.1", port, keepalive=600)
        self.client.loop_start()
        for topic in topics:
            self.client.subscribe(topic, qos=1)
            subscribed.get()

    def read(self, topic: str) -> Iterator[Any]:
        while (message := pickle.loads(self.inboxes[topic].get())) is not None:
            yield message

    def write(self, topic: str, message: Any) -> None:
        self.client.publish(topic, pickle.dumps(message), qos=1).wait_for_publish()


def gateway(house: str) -> Iterator[Any]:
    import sgh_rows

    rows = sgh_rows.rows(sgh_rows.events(house))
    return (rows.iloc[start : start + CHUNK] for start in range(0, len(rows), CHUNK))


def filler(chunks: Iterator[Any]) -> Iterator[Any]:
    last = None
    for rows in chunks:
        features = rows.drop(columns=LABEL).ffill()
        features = features if last is None else features.fillna(last)
        last = features.iloc[-1]
        yield features.assign(**{LABEL: rows[LABEL]})


def batcher(links: Links) -> Iterator[Any]:
    import pandas as pd

    waiting: list[Any] = []
    for rows in links.read("preprocessor"):
        counts = rows[LABEL].notna().cumsum() + sum(len(part) for part in waiting)
        cut = int((counts < BATCH).sum()) + 1
        if cut <= len(rows):
            links.write("marked", rows.iloc[:cut])
            yield pd.concat([*waiting, rows.iloc[:cut].dropna()])
            links.write("marked", "mark")
            waiting, rows = [], rows.iloc[cut:]
        links.write("marked", rows)
        waiting.append(rows.dropna())
    links.write("marked", None)


def trainer(name: str, batches: Iterator[Any]) -> Iterator[Any]:
    import sklearn_round
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    for batch in batches:
        model = sklearn_round.classifiers(intel=False)[name]
        try:
            score = sklearn_round.cross_validate(model, batch, LABEL)["mcc"]
            fitted = make_pipeline(StandardScaler(), model).fit(batch.drop(columns=LABEL), batch[LABEL])
            # As bytes, so that the comparator need not load scikit-learn.
            yield score, pickle.dumps(fitted)
        except ValueError:
            yield -2.0, b""


def comparator(links: Links) -> Iterator[Any]:
    record = -2.0
    for answers in zip(*map(links.read, MODELS), strict=True):
        score, model = max(answers, key=lambda answer: answer[0])
        yield model if score > record else b""
        record = max(record, score)


def evaluator(links: Links) -> dict[str, float]:
    from sklearn.metrics import matthews_corrcoef

    verdicts, model, rounds = links.read("verdicts"), None, 0
    labels: list[float] = []
    predicted: list[float] = []
    for rows in links.read("marked"):
        if isinstance(rows, str):
            verdict, rounds = next(verdicts), rounds + 1
            model = pickle.loads(verdict) if verdict else model
        elif model is not None and len(rows):
            known = rows[LABEL].notna().to_numpy()
            predicted.extend(model.predict(rows.drop(columns=LABEL))[known])
            labels.extend(rows[LABEL][known])
    return {"rounds": rounds, "mcc": float(matthews_corrcoef(labels, predicted))}


def stage(name: str, house: str, port: int) -> None:
    links = Links(port, READS[name])
    print(flush=True)
    sys.stdin.readline()
    if name == "evaluator":
        print(json.dumps(evaluator(links)))
        return
    makers: dict[str, Callable[[], Iterator[Any]]] = {
        "gateway": lambda: gateway(house),
        "aggregator": lambda: links.read("gateway"),
        "filler": lambda: filler(links.read("aggregator")),
        "preprocessor": lambda: (
            rows.fillna(dict.fromkeys(rows.columns.drop(LABEL), 0)) for rows in links.read("filler")
        ),
        "batcher": lambda: batcher(links),
        "comparator": lambda: comparator(links),
    }
    topic = {"batcher": "batches", "comparator": "verdicts"}.get(name, name)
    for message in makers[name]() if name in makers else trainer(name, links.read("batches")):
        links.write(topic, message)
    links.write(topic, None)


def main(house: str, reference: str, port: str, name: str = "") -> None:
    sys.path.append(reference)
    warnings.simplefilter("ignore")
    if name:
        return stage(name, house, int(port))
    commands = [[sys.executable, __file__, house, reference, port, own] for own in READS]
    stages = [subprocess.Popen(own, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for own in commands]
    for process in stages:
        assert process.stdout
        process.stdout.readline()
    for process in stages:
        assert process.stdin
        print(file=process.stdin, flush=True)
    print(stages[-1].communicate()[0], end="")
    sys.exit(max(process.wait() for process in stages))


if __name__ == "__main__":
    main(*sys.argv[1:])
