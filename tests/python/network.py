"""A network of namespaces, with delay, loss and partitions, which needs no queueing discipline in the kernel.

Arguments: the delay of each packet in seconds, the share that is lost, and the hosts. Host N has 10.99.0.N, from 1.
One that is written `NAME!` is behind NAT: nobody can open a connection to it. It prints a process of each namespace,
and then obeys `cut NAME` and `mend NAME` until its input ends.
"""

import collections
import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import time

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
TCP, SYN, ACK = 6, 0x02, 0x10


def add_host(number):
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    device, name = os.open("/dev/net/tun", os.O_RDWR), f"wan{number}"
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), TUN_WITHOUT_HEADER))
    subprocess.run(["ip", "link", "set", name, "netns", str(holder.pid)], check=True)
    setup = f"link set lo up\naddress add 10.99.0.{number}/24 dev {name}\nlink set {name} up\n"
    subprocess.run(
        ["nsenter", f"--target={holder.pid}", "--net", "ip", "-batch", "-"], input=setup.encode(), check=True
    )
    return holder, device


def opens_connection(packet):
    return packet[9] == TCP and packet[4 * (packet[0] & 15) + 13] & (SYN | ACK) == SYN


def main():
    delay, loss, written = float(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
    names = [name.rstrip("!") for name in written]
    holders, devices = zip(*(add_host(at + 1) for at in range(len(names))), strict=True)
    print(*(holder.pid for holder in holders), flush=True)
    chance, cut, flying = random.Random(7), set(), collections.deque()
    while True:
        patience = max(0.0, flying[0][0] - time.monotonic()) if flying else None
        for ready in select.select([0, *devices], [], [], patience)[0]:
            packet = os.read(ready, 65536)
            if ready == 0 and not packet:
                return
            if ready == 0:
                for order, name in map(str.split, packet.decode().splitlines()):
                    (cut.add if order == "cut" else cut.discard)(names.index(name))
                continue
            target = packet[19] - 1 if packet[0] >> 4 == 4 else -1
            if not 0 <= target < len(names) or cut & {target, devices.index(ready)} or chance.random() < loss:
                continue
            if not (written[target].endswith("!") and opens_connection(packet)):
                flying.append((time.monotonic() + delay, devices[target], packet))
        while flying and flying[0][0] <= time.monotonic():
            os.write(*flying.popleft()[1:])


main()
