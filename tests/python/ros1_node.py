"""A rospy node on loopback: `talk TOPIC`, `listen TOPIC`, or `echo TYPE...`.

A talker publishes each line of its input, a list of messages. A listener adds what it hears to `heard.jsonl`.
"""

import base64
import io
import json
import random
import sys
import time

import genpy
import genpy.dynamic
import roslib.message
import rospy

READING = genpy.dynamic.generate_dynamic("lab/Reading", "int64 n\nstring device\nfloat64 value\nstring text")
READING = READING["lab/Reading"]
draw = random.Random(1)


class Garbage(READING):
    def serialize(self, buffer):
        buffer.write(b"short")


def invent(kind):
    """A random value of a type, and what it should be in JSON."""
    if kind.endswith("]"):
        item, length = kind[:-1].split("[")
        pairs = [invent(item) for _ in range(int(length or draw.randrange(4)))]
        values, expected = [value for value, _ in pairs], [expected for _, expected in pairs]
        return (bytes(values), base64.b64encode(bytes(values)).decode()) if item == "uint8" else (values, expected)
    kind = {"byte": "int8", "char": "uint8"}.get(kind, kind)
    if kind in ("time", "duration"):
        parts = {"secs": invent("uint32" if kind == "time" else "int32")[0], "nsecs": draw.randrange(10**9)}
        return getattr(genpy, kind.title())(**parts), parts
    if "/" in kind:
        message = roslib.message.get_message_class(kind)
        pairs = {name: invent(own) for name, own in zip(message.__slots__, message._slot_types, strict=True)}
        if kind == "std_msgs/Header":
            # rospy numbers the headers itself.
            pairs["seq"] = 1, 1
        return message(*(value for value, _ in pairs.values())), {name: pair[1] for name, pair in pairs.items()}
    if "int" in kind:
        value = draw.getrandbits(bits := int(kind.split("int")[1])) - (0 if kind[0] == "u" else 1 << (bits - 1))
    else:
        choices = {"bool": [True, False], "string": ["", "é 温度", 'a"b\n']}
        value = draw.choice(choices.get(kind, [draw.randrange(-999, 999) / 8]))
    return value, value


def serialized(message):
    message.serialize(buffer := io.BytesIO())
    return buffer.getvalue()


def echo(kinds):
    """Sends one message of each type on `/in/TYPE`, prints it as JSON, and expects it back on `/out/TYPE`."""
    sent, heard = {}, {}
    for kind in kinds:
        message, expected = invent(kind)
        rospy.Subscriber(f"/out/{kind}", type(message), lambda back, kind=kind: heard.update({kind: back}))
        sent[kind] = message, rospy.Publisher(f"/in/{kind}", type(message), queue_size=1, latch=True)
        sent[kind][1].publish(message)
        print(json.dumps(expected))
    deadline = time.time() + 60
    while len(heard) < len(sent) and time.time() < deadline:
        time.sleep(0.05)
    for kind, (message, _) in sent.items():
        assert serialized(heard[kind]) == serialized(message), (kind, message, heard[kind])


def note(message):
    with open("heard.jsonl", "a") as heard:
        print(json.dumps({name: getattr(message, name) for name in message.__slots__}), file=heard)


rospy.init_node("peer", anonymous=True, disable_rosout=True, disable_rostime=True, disable_signals=True)
match sys.argv[1:]:
    case ["echo", *kinds]:
        echo(kinds)
    case ["listen", topic]:
        rospy.Subscriber(topic, READING, note)
        print("ready", flush=True)
        sys.stdin.read()
    case ["talk", topic]:
        publisher = rospy.Publisher(topic, READING, queue_size=0, tcp_nodelay=True)
        print("ready", flush=True)
        for line in sys.stdin:
            for fields in json.loads(line):
                publisher.publish(READING(**fields) if fields else Garbage())
            print(publisher.get_num_connections(), flush=True)
rospy.signal_shutdown("done")
