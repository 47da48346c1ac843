"""Ways to take one figure. Each runs real programs, and converts what they print to one unit."""

import csv
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ClassVar, Protocol

VERBENA = Path(os.environ.get("VERBENA", Path(__file__).parent.parent / "build/verbena")).resolve()
TIME_LIMIT_S = 120

# The command that runs the programs.
adapter: ContextVar[Path] = ContextVar("adapter", default=VERBENA)

# perftest and UCX both print "MB/s" for units of 2^20 bytes. Our GB is 10^9 bytes.
GB_PER_MIB = 2**20 / 1e9

LATENCY = "us"
BANDWIDTH = "GB/s"
RATE = "M/s"
SLEEPS = "a request"


class Failure(Exception):
    """A program failed, or printed no result."""


class Measure(Protocol):
    """Equal measures are taken only once in a round, however many rows use them."""

    @property
    def unit(self) -> str: ...

    @property
    def label(self) -> str: ...

    def take(self) -> float: ...


def verbena(command: str, fabric: str) -> list[str]:
    # Two builds need not speak the same protocol.
    suffix = "" if adapter.get() == VERBENA else "-baseline"
    return [str(adapter.get()), command, "--fabric", fabric + suffix]


def on_adapter(*command: str, fabric: str = "bench", flags: Sequence[str] = ()) -> list[str]:
    return [*verbena("run", fabric), "--check=off", *flags, "--", *command]


def pinned(one_core: bool) -> list[str]:
    return ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if one_core else []


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                            timeout=TIME_LIMIT_S)
    if result.returncode:
        raise Failure(f"{' '.join(command)}: status {result.returncode}\n{result.stdout}")
    return result.stdout


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(server: "subprocess.Popen[str]", port: int, log: IO[str]) -> None:
    deadline = time.monotonic() + TIME_LIMIT_S
    while not output_of(["ss", "-Htln", f"sport = :{port}"]):
        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            raise Failure(f"the server did not listen\n{log.read()}")
        time.sleep(0.01)


def client_output(command: list[str], client: list[str] | None = None,
                  before_address: Sequence[str] = ()) -> str:
    """Runs a program that takes "-p PORT" as a server, and with an address as its client."""
    port = free_port()
    client = [*(client or command), "-p", str(port), *before_address, "127.0.0.1"]
    command = [*command, "-p", str(port)]
    with (tempfile.TemporaryFile("w+") as log,
          subprocess.Popen(command, stdout=log, stderr=log, text=True) as server):
        try:
            await_listener(server, port, log)
            output = output_of(client)
            if server.wait(TIME_LIMIT_S):
                log.seek(0)
                raise Failure(f"the server ended with status {server.returncode}\n{log.read()}")
            return output
        finally:
            server.kill()


def size_text(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size >= 1 << shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


@dataclass(frozen=True)
class Perftest:
    """A stock perftest program: its median latency, or its average bandwidth or rate."""

    program: str
    size: int
    unit: str
    options: tuple[str, ...] = ()
    one_core: bool = False
    flags: tuple[str, ...] = ()  # For `verbena run`.

    @property
    def label(self) -> str:
        notes = [size_text(self.size), *self.flags, *(["one core"] if self.one_core else [])]
        return ", ".join([" ".join((self.program, *self.options)), *notes])

    def command(self) -> list[str]:
        # -F changes no measurement: it lets perftest report on a CPU whose frequency varies.
        return [self.program, "-s", str(self.size), "-F", *self.options]

    def take(self) -> float:
        command = on_adapter(*self.command(), flags=self.flags)
        return self.figure(client_output(pinned(self.one_core) + command))

    def figure(self, output: str) -> float:
        # Latency: bytes, iterations, min, max, typical, ...
        # Bandwidth: bytes, iterations, peak MiB/s, average MiB/s, millions of messages a second
        column, scale = (3, GB_PER_MIB) if self.unit == BANDWIDTH else (4, 1.0)
        for fields in map(str.split, output.splitlines()):
            if fields[:1] == [str(self.size)]:
                return float(fields[column]) * scale
        raise Failure(f"no result in:\n{output}")


@dataclass(frozen=True)
class PerftestVariant:
    """A perftest program that a subclass starts in its own way."""

    test: Perftest
    note: ClassVar[str]

    @property
    def unit(self) -> str:
        return self.test.unit

    @property
    def label(self) -> str:
        return f"{self.test.label}, {self.note}"


class OnSharedMemory(PerftestVariant):
    """Each end has its buffer in a file of /dev/shm."""

    note = "--mmap"

    def take(self) -> float:
        with (tempfile.NamedTemporaryFile(dir="/dev/shm") as first,
              tempfile.NamedTemporaryFile(dir="/dev/shm") as second):
            ends = []
            for file in first, second:
                file.truncate(2 * self.test.size + (1 << 20))
                ends.append(on_adapter(*self.test.command(), f"--mmap={file.name}"))
            return self.test.figure(client_output(ends[0], ends[1]))


@dataclass(frozen=True)
class Ucx:
    """ucx_perftest over UCX's own shared memory, with the same statistics as Perftest."""

    test: str
    size: int
    unit: str

    @property
    def label(self) -> str:
        return f"UCX {self.test}"

    @property
    def iterations(self) -> int:
        return min(200_000 if self.unit == LATENCY else 1_000_000, (2 << 30) // self.size)

    def take(self) -> float:
        output = client_output([
            "env", "UCX_TLS=posix,cma", "ucx_perftest", "-t", self.test, "-s", str(self.size),
            "-n", str(self.iterations), "-w", str(self.iterations // 100), "-f", "-v"])
        column, scale = {
            LATENCY: ("50.0_percentile_lat", 1.0),
            BANDWIDTH: ("overall_bw", GB_PER_MIB),
            RATE: ("overall_mr", 1e-6),
        }[self.unit]
        table = [line for line in output.splitlines() if line.count(",") >= 7]
        for record in csv.DictReader(table):
            return float(record[column]) * scale
        raise Failure(f"no result in:\n{output}")


@dataclass(frozen=True)
class PingPong:
    """pingpong.c: the median time one way."""

    channel: str
    label: str
    one_core: bool = False
    unit: str = LATENCY

    def take(self) -> float:
        program = VERBENA.parent / "bench/pingpong"
        return float(output_of([*pinned(self.one_core), str(program), self.channel]))


@dataclass(frozen=True)
class Copies:
    """copies.c: what two cores can move between private memories, with no protocol."""

    way: str
    size: int
    unit: str = BANDWIDTH

    @property
    def label(self) -> str:
        subject = "a bare ring" if self.way == "ring" else "each side copies half, once"
        return f"{subject}, {size_text(self.size)}"

    def take(self) -> float:
        return float(output_of([str(VERBENA.parent / "bench/copies"), self.way, str(self.size)]))


@dataclass(frozen=True)
class Threads:
    """threads.c: the rate of all threads together."""

    count: int
    unit: str = RATE

    @property
    def label(self) -> str:
        return "one thread" if self.count == 1 else f"{self.count} threads on separate QPs"

    def take(self) -> float:
        return float(output_of(on_adapter(str(VERBENA.parent / "bench/threads"), str(self.count))))


@dataclass(frozen=True)
class Echo:
    """echo.c: a server that answers from its event loop. With no connections, it is mostly idle."""

    transport: str
    connections: int = 0
    unit: str = RATE

    @property
    def label(self) -> str:
        load = f"{self.connections} at once" if self.connections else "idle"
        return f"epoll echo, {self.transport}, {load}" + (", sleeps" if self.unit == SLEEPS else "")

    def take(self) -> float:
        command = [str(VERBENA.parent / "bench/echo"), self.transport,
                   str(self.connections or "idle")]
        output = output_of(on_adapter(*command) if self.transport == "verbs" else command)
        return float(output.split()[self.unit == SLEEPS])


@dataclass(frozen=True)
class OnBaseline:
    """The same measure, on another build of the adapter."""

    measure: Measure
    command: Path
    label: str = "baseline"

    @property
    def unit(self) -> str:
        return self.measure.unit

    def take(self) -> float:
        token = adapter.set(self.command)
        try:
            return self.measure.take()
        finally:
            adapter.reset(token)


@dataclass(frozen=True)
class ColdStart:
    """The time that a program takes in a fabric that has no agent yet."""

    program: str
    unit: str = "ms"

    @property
    def label(self) -> str:
        return f"{self.program}, no agent yet"

    def take(self) -> float:
        fabric = f"bench-cold-{os.getpid()}"
        start = time.perf_counter()
        output_of(on_adapter(self.program, fabric=fabric))
        elapsed = time.perf_counter() - start
        output_of(verbena("down", fabric))
        return elapsed * 1000
