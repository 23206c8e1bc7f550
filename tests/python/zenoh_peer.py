"""A Zenoh peer on a port of loopback. It puts each line `KEY PAYLOAD` of its input, and prints what comes on `out/**`."""

import json
import sys

import zenoh

config = {
    "mode": "peer",
    "listen": {"endpoints": [f"tcp/127.0.0.1:{sys.argv[1]}"]},
    "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
}
with zenoh.open(zenoh.Config.from_json5(json.dumps(config))) as session:
    session.declare_subscriber("out/**", lambda sample: print(sample.key_expr, sample.payload.to_string(), flush=True))
    for line in sys.stdin:
        key, payload = line.rstrip("\n").split(" ", 1)
        session.put(key, payload, congestion_control=zenoh.CongestionControl.BLOCK)
