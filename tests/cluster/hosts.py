"""Hosts on one machine: network namespaces, joined by a bridge that lies in the first of them."""

import os
import shutil
import signal
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

import pytest


class Host:
    def __init__(self, namespace, address, stack):
        self.namespace = namespace
        self.address = address
        self._stack = stack

    def start(self, *command, **options):
        """A process that ends, with all that it starts, before the namespace does."""
        inside = ["ip", "netns", "exec", self.namespace, *map(str, command)]
        process = subprocess.Popen(inside, start_new_session=True, **options)
        self._stack.callback(_end, process)
        return process

    def cut(self):
        """Packets vanish, and nobody is told: the process lives on, and no socket closes."""
        _ip(f"-n {self.namespace} link set eth0 down")


@contextmanager
def hosts(count):
    """Nothing is added to the machine's own namespace, and no route leads there."""
    if shutil.which("ip") is None:
        pytest.skip("iproute2 is not installed, so no network namespace can be made")
    with ExitStack() as stack:
        prefix = f"riemdask-{uuid.uuid4().hex[:12]}"
        made = [Host(f"{prefix}-{at}", f"10.0.0.{at + 1}", stack) for at in range(count)]
        try:
            _build(made, stack)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"Network namespaces can't be made here: {error.stderr.strip()}")
        yield made


def _build(made, stack):
    head, *others = made
    for host in made:
        _ip(f"netns add {host.namespace}")
        stack.callback(_ip, f"netns delete {host.namespace}")
    _ip(f"-n {head.namespace} link add eth0 type bridge")
    for at, host in enumerate(others):
        peer = f"peer name eth0 netns {host.namespace}"
        _ip(f"-n {head.namespace} link add port{at} type veth {peer}")
        _ip(f"-n {head.namespace} link set port{at} master eth0 up")
    for host in made:
        _ip(f"-n {host.namespace} address add {host.address}/24 dev eth0")
        _ip(f"-n {host.namespace} link set eth0 up")
        _ip(f"-n {host.namespace} link set lo up")


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True, timeout=30)


def _end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
