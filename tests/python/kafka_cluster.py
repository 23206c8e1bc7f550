"""librdkafka's mock cluster on loopback. Prints its address, then obeys the lines of its input.

Given a password, it stands behind a gate that asks for TLS and SASL, of which the mock knows nothing.
"""

import base64
import contextlib
import ctypes
import hashlib
import hmac
import select
import socket
import ssl
import struct
import sys
import threading
from pathlib import Path

import confluent_kafka

PRODUCE, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 17, 18, 36
AUTHENTICATION_FAILED = 58


def text(value, length=">h"):
    return struct.pack(length, len(value)) + value


def frame(stream):
    return stream.read(struct.unpack(">i", stream.read(4))[0])


def login(mechanism, password):
    """Takes a client's messages, and gives each answer with whether it is the last. Ends early for a wrong login."""
    first = yield
    if mechanism == "PLAIN":
        if first.split(b"\0")[1:] == [b"iot", password]:
            yield b"", True
        return
    digest, bare = "sha" + mechanism[-3:], first.removeprefix(b"n,,")
    challenge = bare.split(b",")[1] + b"server,s=" + base64.b64encode(b"salt") + b",i=4096"
    final, proof = (yield challenge, False).split(b",p=")
    salted, said = hashlib.pbkdf2_hmac(digest, password, b"salt", 4096), b",".join([bare, challenge, final])
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
    if bare.startswith(b"n=iot,") and base64.b64decode(proof) == bytes(
        a ^ b for a, b in zip(key, signature, strict=True)
    ):
        yield b"v=" + base64.b64encode(hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest)), True


def admit(client, broker, password):
    requests, answers, is_in = client.makefile("rb", 0), broker.makefile("rb"), False
    while not is_in:
        request = frame(requests)
        key, version, _, name = struct.unpack_from(">hhih", request)
        body, answer = request[10 + name :], request[4:8]
        if key == API_VERSIONS and version >= 3:
            answer += struct.pack(">hi", 35, 0)
        elif key == API_VERSIONS:
            broker.sendall(text(request, ">i"))
            known = frame(answers)
            count = struct.unpack_from(">i", known, 6)[0]
            answer += struct.pack(">hi6h", 0, count + 2, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0) + known[10:]
        elif key == SASL_HANDSHAKE:
            steps = login(body[2:].decode(), password)
            next(steps)
            answer += struct.pack(">hi", 0, 1) + body
        elif key == SASL_AUTHENTICATE:
            try:
                token, is_in = steps.send(body[4:])
                answer += struct.pack(">hh", 0, -1) + text(token, ">i")
            except StopIteration:
                answer += struct.pack(">h", AUTHENTICATION_FAILED) + text(b"Invalid login") + text(b"", ">i")
        else:
            return False
        client.sendall(text(answer, ">i"))
    return True


def serve(plain, context, port, password):
    with contextlib.suppress(OSError, struct.error), plain, socket.create_connection(("127.0.0.1", port)) as broker:
        for end in plain, broker:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(plain, server_side=True) as client:
            is_in = admit(client, broker, password)
            while is_in:
                for end in select.select([client, broker], [], [])[0]:
                    if not (data := end.recv(1 << 20)):
                        return
                    (broker if end is client else client).sendall(data)


def guard(gate, port, password):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    context.load_verify_locations("certificate.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    while True:
        threading.Thread(target=serve, args=(gate.accept()[0], context, port, password), daemon=True).start()


libraries = Path(confluent_kafka.__file__).parent.with_name("confluent_kafka.libs")
library = ctypes.CDLL(str(next(libraries.glob("librdkafka*"))))
for maker in library.rd_kafka_conf_new, library.rd_kafka_new, library.rd_kafka_mock_cluster_new:
    maker.restype = ctypes.c_void_p
library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
quiet = ctypes.c_void_p(library.rd_kafka_conf_new())
library.rd_kafka_conf_set(quiet, b"log_level", b"3", None, 0)
owner = ctypes.c_void_p(library.rd_kafka_new(0, quiet, None, 0))
cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, 1))
library.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0)
port = int(library.rd_kafka_mock_cluster_bootstraps(cluster).split(b":")[1])
if sys.argv[1:]:
    gate = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=guard, args=(gate, port, sys.argv[1].encode()), daemon=True).start()
    port = gate.getsockname()[1]
    library.rd_kafka_mock_broker_set_host_port(cluster, 1, b"127.0.0.1", port)
print(f"127.0.0.1:{port}", flush=True)

for line in sys.stdin:
    answer = "done"
    match line.split():
        case ["down" | "up" as state]:
            getattr(library, f"rd_kafka_mock_broker_set_{state}")(cluster, 1)
        case ["topic", name, partitions]:
            library.rd_kafka_mock_topic_create(cluster, name.encode(), int(partitions), 1)
        case ["forbid", name, code]:
            library.rd_kafka_mock_topic_set_error(cluster, name.encode(), int(code))
        case ["refuse", code]:
            library.rd_kafka_mock_push_request_errors(cluster, PRODUCE, ctypes.c_size_t(1), int(code))
        case ["committed", group]:
            consumer = confluent_kafka.Consumer({"bootstrap.servers": f"127.0.0.1:{port}", "group.id": group})
            partitions = consumer.committed([confluent_kafka.TopicPartition("readings", n) for n in range(4)])
            answer = sum(max(partition.offset, 0) for partition in partitions)
            consumer.close()
    print(answer, flush=True)
