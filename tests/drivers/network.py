"""Hosts made of namespaces, each joined by a veth pair to a switch that has a namespace of its own.

Nothing is added to this machine's network, and no route leads out. A namespace lives only as long as a process that
reads a pipe from this one, and takes its other processes with it: so nothing is left, however the tests end.
"""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from toolchains import require

INTERFACE = "wire0"
SUBNET = "192.0.2.0/24"
# Without root, one user namespace owns all the others.
NEW_USER, SAME_USER = ([], []) if os.geteuid() == 0 else (["--map-root-user"], ["--user", "--preserve-credentials"])


@dataclass(frozen=True)
class Namespace:
    enter: list[str]
    """The words to put before a command, so that it runs inside."""

    def shell(self, script: str) -> str:
        result = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            pytest.skip(f"this kernel or user cannot build the network: {script}: {result.stderr}")
        return result.stdout


@dataclass(frozen=True)
class Host(Namespace):
    address: str
    port: str
    enter_from_switch: list[str]

    def bytes_received(self) -> int:
        return int(self.shell(f"cat /sys/class/net/{INTERFACE}/statistics/rx_bytes"))


@dataclass(frozen=True)
class Network:
    switch: Namespace
    hosts: list[Host]

    def cut(self, host: Host) -> None:
        """From now on the switch drops the host's frames. Its own link stays up, so nothing tells it."""
        self.switch.shell(f"ip link set {host.port} nomaster")

    def write_remote_shell(self, path: Path) -> Path:
        """Writes a program that works like ssh from the switch to the hosts:  PROGRAM ADDRESS COMMAND"""
        cases = "".join(
            f'{host.address}) shift; exec {shlex.join(host.enter_from_switch)} sh -c "$*" ;;\n' for host in self.hosts
        )
        path.write_text(f"#!/bin/sh\ncase $1 in\n{cases}esac\nexit 255\n")
        path.chmod(0o700)
        return path


def hold(stack: contextlib.ExitStack, command: list[str]) -> int:
    """Starts a command that prints a line when it is ready. It ends with `stack`, or else with its input."""
    pipe = subprocess.PIPE
    process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
    stack.callback(process.kill)
    if not process.stdout.readline():
        pytest.skip(f"no right to make network namespaces and their links: {process.stderr.read()}")
    return process.pid


def add_host(stack: contextlib.ExitStack, switch: Namespace, number: int) -> Host:
    # UCX lists interfaces in /sys, and shares memory with whoever has the same IPC and PID namespaces.
    spaces = ["--net", "--mount", "--ipc", "--uts"]
    start = f"mount -t sysfs sysfs /sys; hostname host{number}; echo; exec cat"
    pid = hold(stack, [*switch.enter, "unshare", *spaces, "--pid", "--kill-child", "--mount-proc", "sh", "-ec", start])
    enter = ["nsenter", f"--target={pid}", *spaces, f"--pid=/proc/{pid}/ns/pid_for_children"]
    host = Host(switch.enter + enter, f"192.0.2.{number + 1}", f"port{number}", enter)
    switch.shell(f"ip link add name {host.port} up type veth peer name {INTERFACE} netns {pid}")
    host.shell(f"ip link set lo up; ip address add {host.address}/24 dev {INTERFACE}; ip link set {INTERFACE} up")
    return host


@contextlib.contextmanager
def make_network(count: int, delay_ms: float = 0) -> Iterator[Network]:
    """`count` hosts, whose frames take `delay_ms` longer each way. Skips the test if they cannot be made."""
    for tool in ("ip", "unshare", "nsenter"):
        require(tool)
    with contextlib.ExitStack() as stack:
        pid = hold(stack, ["unshare", *NEW_USER, "--net", "sh", "-c", "echo; exec cat"])
        switch = Namespace(["nsenter", f"--target={pid}", *SAME_USER, "--net"])
        hosts = [add_host(stack, switch, number) for number in range(count)]
        ports = [host.port for host in hosts]
        if delay_ms:
            relay = Path(__file__).with_name("frame_relay.py")
            hold(stack, [*switch.enter, sys.executable, str(relay), str(delay_ms), *ports])
        else:
            switch.shell("ip link add name switch up type bridge; ip address add 192.0.2.254/24 dev switch")
            switch.shell("; ".join(f"ip link set {port} master switch" for port in ports))
        # The kernel reports a new link as running up to a second late, and UCX passes over one that is not.
        for host in hosts:
            state = f"/sys/class/net/{INTERFACE}/operstate"
            host.shell(f"timeout 10 sh -c 'until grep -q up {state}; do sleep 0.02; done'")
        yield Network(switch, hosts)
