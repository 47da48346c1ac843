"""What many QPs and many processes cost, as scale.c measures it."""

import os
from dataclasses import dataclass

from measures import LATENCY, RATE, VERBENA, on_adapter, output_of, size_text

MEMORY = "KiB"


def figure(unit: str, *arguments: object) -> float:
    """The program may print a size before its speed. It gets two cores, of however many."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    # Other rows may have left an agent that is short of descriptors on purpose.
    command = on_adapter(str(VERBENA.parent / "bench/scale"), *map(str, arguments), fabric="scale")
    fields = output_of(["taskset", "--cpu-list", cores, *command]).split()
    return float(fields[0 if unit == MEMORY else -1])


@dataclass(frozen=True)
class ManyQps:
    """The resident memory of each connected QP, or the round trip of one more."""

    count: int
    unit: str = LATENCY

    @property
    def label(self) -> str:
        if self.unit == MEMORY:
            return f"each of {self.count:,} connected QPs"
        return f"WRITE round trip beside {self.count:,} QPs" if self.count else "one QP alone"

    def take(self) -> float:
        return figure(self.unit, "qps", self.count)


@dataclass(frozen=True)
class ActiveQps:
    """The time for each small SEND, with 128 in flight on the QPs in turn."""

    count: int
    unit: str = "ns"

    @property
    def label(self) -> str:
        return f"8 B SENDs on {self.count:,} QPs in turn" if self.count > 1 else "on one QP"

    def take(self) -> float:
        return figure(self.unit, "active", self.count)


@dataclass(frozen=True)
class Destruction:
    """The time for each QP, of some that have all left a completion in one CQ."""

    count: int
    unit: str = LATENCY

    @property
    def label(self) -> str:
        return f"ibv_destroy_qp, {self.count:,} completions unpolled"

    def take(self) -> float:
        return figure(self.unit, "destroy", self.count)


@dataclass(frozen=True)
class AllToAll:
    """The resident rings of each pair of processes, or the rate of all together."""

    size: int
    messages: int
    unit: str = RATE
    processes: int = 64

    @property
    def label(self) -> str:
        subject = ", rings of a pair" if self.unit == MEMORY else ""
        return f"{self.processes} processes all-to-all, {size_text(self.size)}{subject}"

    def take(self) -> float:
        return figure(self.unit, "all-to-all", self.processes, self.size, self.messages)
