"""What watching the address space costs a program that gives no registered memory up."""

from dataclasses import dataclass

from measures import VERBENA, on_adapter, output_of

LABELS = {
    "malloc": "malloc and free, 64 B",
    "large": "malloc and free, 256 KiB",
    "mmap": "mmap and munmap",
}


@dataclass(frozen=True)
class Allocation:
    """allocation.c: the time of one pair of calls. With no regions it runs without the adapter."""

    kind: str
    regions: int
    unit: str = "ns"

    @property
    def label(self) -> str:
        return f"{LABELS[self.kind]}, {self.regions:,} regions" if self.regions else "no Verbena"

    def take(self) -> float:
        command = [str(VERBENA.parent / "bench/allocation"), self.kind, str(self.regions)]
        return float(output_of(on_adapter(*command) if self.regions else command))
