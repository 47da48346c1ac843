"""How fast connections are set up, with no more descriptors than the usual limit allows."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from measures import Failure, adapter, on_adapter, output_of

CONNECTION_RATE = "k/s"
FEW_DESCRIPTORS = ["prlimit", "--nofile=1024"]
SETUP_STEPS = ("create id", "resolve addr", "resolve route", "create qp", "connect")


@contextmanager
def serving(port: int, *command: str) -> Iterator[None]:
    with subprocess.Popen(FEW_DESCRIPTORS + on_adapter(*command),
                          stdout=subprocess.DEVNULL) as server:
        try:
            output_of(on_adapter(str(adapter.get()), "wait", "--listen", str(port)))
            yield
        finally:
            server.kill()


def figure_in(output: str, pattern: str) -> float:
    found = re.search(pattern, output, re.MULTILINE)
    if not found:
        raise Failure(f"no result in:\n{output}")
    return float(found[1])


@dataclass(frozen=True)
class Cmpost:
    """From the first QP's creation to the last RTU, as the client reports it."""

    connections: int
    unit: str = CONNECTION_RATE

    @property
    def label(self) -> str:
        return f"cmpost, {self.connections:,} connections"

    def take(self) -> float:
        command = [str(adapter.get()), "cmpost", "-n", str(self.connections)]
        with serving(4096, *command):
            output = output_of(FEW_DESCRIPTORS + on_adapter(*command, "-c", "-a", "127.0.0.1"))
        return figure_in(output, r"(\d+) connections per second") / 1000


@dataclass(frozen=True)
class Cmtime:
    """The stock cmtime: the sum of all its steps up to and including "connect"."""

    connections: int
    unit: str = CONNECTION_RATE

    @property
    def label(self) -> str:
        return f"cmtime, {self.connections:,} connections"

    def take(self) -> float:
        command = ["cmtime", "-c", str(self.connections)]
        with serving(7471, *command):
            output = output_of(FEW_DESCRIPTORS + on_adapter(*command, "-s", "127.0.0.1"))
        # It reports a failed connection in its output only.
        if re.search("error|fail", output, re.IGNORECASE):
            raise Failure(output)
        total_ms = sum(figure_in(output, rf"^{step} *: *([\d.]+?\.\d\d)") for step in SETUP_STEPS)
        return self.connections / total_ms
