"""An Ethernet switch that holds every frame back:  frame_relay.py MILLISECONDS PORT...

It stands in for netem, which not every kernel has. It prints a line when it is ready, and ends with its input.
"""

import collections
import contextlib
import select
import socket
import sys
import time

ETH_P_ALL = 3
SOL_PACKET, PACKET_VNET_HDR = 263, 15
# With this header before each frame, checksums and segmentation that the sender left to its card stay pending.
VNET_HEADER_BYTES = 10


def open_port(name: str) -> socket.socket:
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    port.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 23)
    port.bind((name, ETH_P_ALL))
    return port


def relay(ports: list[socket.socket], delay: float) -> None:
    port_of: dict[bytes, socket.socket] = {}
    held: collections.deque[tuple[float, socket.socket, bytes]] = collections.deque()
    while True:
        patience = max(held[0][0] - time.monotonic(), 0) if held else None
        ready, _, _ = select.select([sys.stdin, *ports], [], [], patience)
        if sys.stdin in ready:
            return
        for source in (port for port in ports if port in ready):
            frame = source.recv(1 << 17)
            receiver, sender = (frame[at : at + 6] for at in (VNET_HEADER_BYTES, VNET_HEADER_BYTES + 6))
            port_of[sender] = source
            targets = [port_of[receiver]] if receiver in port_of else ports
            held.extend((time.monotonic() + delay, target, frame) for target in targets if target is not source)
        while held and held[0][0] <= time.monotonic():
            _, target, frame = held.popleft()
            with contextlib.suppress(OSError):  # A switch drops what it cannot send.
                target.send(frame)


if __name__ == "__main__":
    opened = [open_port(name) for name in sys.argv[2:]]
    print("ready", flush=True)
    relay(opened, float(sys.argv[1]) / 1000)
