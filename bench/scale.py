"""What many QPs and many processes cost, as scale.c measures it."""

import os
from dataclasses import dataclass

from measures import LATENCY, RATE, VERBENA, on_adapter, output_of, size_text

MEMORY = "KiB"
PROCESSES = 64


def figure(unit: str, *arguments: object) -> float:
    """The program prints a size and then a speed. It gets two cores, however many there are."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    # Other rows may have left an agent that is short of descriptors on purpose.
    command = on_adapter(str(VERBENA.parent / "bench/scale"), *map(str, arguments), fabric="scale")
    size, speed = output_of(["taskset", "--cpu-list", cores, *command]).split()
    return float(size if unit == MEMORY else speed)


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
class AllToAll:
    """The resident rings of each pair of processes, or the rate of all together."""

    size: int
    messages: int
    unit: str = RATE

    @property
    def label(self) -> str:
        subject = ", rings of a pair" if self.unit == MEMORY else ""
        return f"{PROCESSES} processes all-to-all, {size_text(self.size)}{subject}"

    def take(self) -> float:
        return figure(self.unit, "all-to-all", PROCESSES, self.size, self.messages)
