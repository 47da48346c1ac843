"""Open MPI and Valkey, on the adapter and on what they would use without it."""

import csv
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from connections import figure_in
from measures import (LATENCY, RATE, VERBENA, Failure, adapter, await_listener, free_port,
                      on_adapter, output_of, size_text)

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2",
          "--mca", "oob_tcp_if_include", "lo"]
OVER_VERBS = ["--mca", "pml", "ucx", "--mca", "btl", "self", "-x", "UCX_TLS=rc,self"]
OVER_SHARED_MEMORY = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]


@dataclass(frozen=True)
class Collective:
    """collectives.c: the median time of one call, between two ranks."""

    name: str
    size: int
    uses_verbs: bool = True
    unit: str = LATENCY

    @property
    def label(self) -> str:
        if self.uses_verbs:
            return f"Open MPI {self.name}, {size_text(self.size)}"
        return "its own shared memory"

    def take(self) -> float:
        program = [str(VERBENA.parent / "bench/collectives"), self.name, str(self.size)]
        command = (on_adapter(*MPIRUN, *OVER_VERBS, *program) if self.uses_verbs else
                   [*MPIRUN, *OVER_SHARED_MEMORY, *program])
        return figure_in(output_of(command), r"^median ([\d.]+)")


@dataclass(frozen=True)
class Valkey:
    """valkey-benchmark's GETs. The server listens on both transports."""

    programs: Path
    uses_verbs: bool = True
    unit: str = RATE

    @property
    def label(self) -> str:
        return "valkey-benchmark --rdma, GET, 20 clients" if self.uses_verbs else "over TCP"

    def take(self) -> float:
        port = free_port()
        server = [str(self.programs / "valkey-server"), "--save", "", "--bind", "127.0.0.1",
                  "--port", str(port), "--rdma-bind", "127.0.0.1", "--rdma-port", str(port)]
        client = [str(self.programs / "valkey-benchmark"), "-h", "127.0.0.1", "-p", str(port),
                  "-t", "get", "-c", "20", "-n", "200000", "--csv"]
        with (TemporaryFile("w+") as log,
              subprocess.Popen(on_adapter(*server), stdout=log, stderr=log, text=True) as process):
            try:
                await_listener(process, port, log)
                output_of(on_adapter(str(adapter.get()), "wait", "--listen", str(port)))
                output = output_of(on_adapter(*client, "--rdma") if self.uses_verbs else client)
            finally:
                process.kill()
        for record in csv.reader(output.splitlines()):
            if record[:1] == ["GET"]:
                return float(record[1]) / 1e6
        raise Failure(f"no result in:\n{output}")
