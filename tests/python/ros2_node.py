"""A Cyclone DDS participant that names things as ROS 2 does. It takes the commands of `ros1_node.py`.

DDS multicasts, so it runs only in a network namespace that has nothing but loopback.
"""

import base64
import dataclasses
import json
import os
import socket
import sys
import threading
import time
from dataclasses import dataclass

from cyclonedds.core import Policy, Qos
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import IdlStruct, types
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from cyclonedds.util import duration

assert [name for _, name in socket.if_nameindex()] == ["lo"]
os.environ["CYCLONEDDS_URI"] = (
    "<Discovery><LeaseDuration>2s</LeaseDuration><SPDPInterval>500ms</SPDPInterval></Discovery>"
)
LATCHED = Policy.Reliability.Reliable(0), Policy.Durability.TransientLocal


@dataclass
class Reading(IdlStruct, typename="lab::msg::dds_::Reading_"):
    n: types.int64
    device: str
    value: types.float64
    text: str


class Garbage(Reading):
    def serialize(self, *given, **named):
        return super().serialize(*given, **named) + b"leftover"


@dataclass
class Time(IdlStruct, typename="builtin_interfaces::msg::dds_::Time_"):
    sec: types.int32
    nanosec: types.uint32


@dataclass
class Header(IdlStruct, typename="std_msgs::msg::dds_::Header_"):
    stamp: Time
    frame_id: str


@dataclass
class Everything(IdlStruct, typename="lab::msg::dds_::Everything_"):
    """Ordered so that most fields need padding."""

    header: Header
    flag: bool
    double: types.float64
    tiny: types.int8
    short: types.int16
    none: types.sequence[types.float64]
    huge: types.uint64
    name: types.bounded_str[5]
    singles: types.array[types.float32, 3]
    words: types.sequence[str, 4]
    readings: types.sequence[Reading]
    image: types.sequence[types.uint8]
    last: types.uint16


def endpoint(kind, topic, message, *policies):
    reliable = Policy.Reliability.Reliable(duration(seconds=60))
    qos = Qos(
        *(policies or [reliable]), Policy.History.KeepLast(1000) if kind is DataWriter else Policy.History.KeepAll
    )
    return kind(participant, Topic(participant, f"rt{topic}", message), qos)


def listen(reader):
    with open("heard.jsonl", "a") as heard:
        while True:
            for message in (messages := reader.take(1000)):
                if isinstance(message, Reading):
                    print(json.dumps(dataclasses.asdict(message)), file=heard, flush=True)
            time.sleep(0 if messages else 0.002)


def echo():
    """The image spans many packets. Both topics are latched."""
    image, readings = [n % 251 for n in range(200_001)], [Reading(-1, "é", 0.1, ""), Reading(2**62, "", -2.5, "温度")]
    fields = [
        True,
        1e-300,
        -128,
        -2,
        [],
        2**64 - 1,
        "drone",
        [0.5, -1.25, 3.0],
        ["a", "", "bcd"],
        readings,
        image,
        65535,
    ]
    message = Everything(Header(Time(-5, 999_999_999), "map"), *fields)
    writer, reader = (
        endpoint(DataWriter, "/in", Everything, *LATCHED),
        endpoint(DataReader, "/out", Everything, *LATCHED),
    )
    writer.write(message)
    print(json.dumps(dataclasses.asdict(message) | {"image": base64.b64encode(bytes(image)).decode()}))
    assert next(reader.take_iter(timeout=duration(seconds=60))).serialize() == message.serialize()


participant = DomainParticipant(0)
match sys.argv[1:]:
    case ["echo"]:
        echo()
    case ["listen", topic, *latched]:
        reader = endpoint(DataReader, topic, Reading, *(LATCHED if latched else []))
        threading.Thread(target=listen, args=[reader], daemon=True).start()
        print("ready", flush=True)
        sys.stdin.read()
    case ["talk", topic, *best_effort]:
        writer = endpoint(DataWriter, topic, Reading, *(Policy.Reliability.BestEffort for _ in best_effort))
        print("ready", flush=True)
        for line in sys.stdin:
            for fields in json.loads(line):
                writer.write(Reading(**fields) if fields else Garbage(0, "", 0, ""))
            print(len(writer.get_matched_subscriptions()), flush=True)
