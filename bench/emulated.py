"""Soft-RoCE needs a kernel of its own, so both it and the adapter run in one emulated machine."""

import shlex
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from measures import VERBENA, Failure, Perftest, adapter

RXE_VM = Path(__file__).parent.parent / "tests/roce/rxe-vm"
ROUNDS_PER_BOOT = 3
TIME_LIMIT_S = 900
SEPARATOR = "next figure"

# Every measure that exists is taken at each boot, in turn with the others.
unused: dict[tuple["Emulated", Path], list[str]] = {}


@dataclass(frozen=True)
class Emulated:
    test: Perftest
    is_soft_roce: bool = False

    def __post_init__(self) -> None:
        unused.setdefault((self, VERBENA), [])

    @property
    def unit(self) -> str:
        return self.test.unit

    @property
    def label(self) -> str:
        return "Soft-RoCE, emulated" if self.is_soft_roce else f"{self.test.label}, emulated"

    def script(self, verbena: Path, port: int) -> str:
        prefix = [] if self.is_soft_roce else [str(verbena), "run", "--fabric", str(port), "--"]
        command = shlex.join([*prefix, *self.test.command(), "-p", str(port)])
        return f"""
            {command} >/dev/null &
            until [[ $(ss -Htln sport = :{port}) ]] || ! kill -0 $!; do sleep 0.1; done
            {command} 127.0.0.1
            wait
            echo {SEPARATOR}"""

    def take(self) -> float:
        key = self, adapter.get()
        if not unused.setdefault(key, []):
            unused.update(boot())
        return self.test.figure(unused[key].pop())


def boot() -> dict[tuple[Emulated, Path], list[str]]:
    order = list(unused) * ROUNDS_PER_BOOT
    script = "".join(measure.script(verbena, port)
                     for port, (measure, verbena) in enumerate(order, 20000))
    result = subprocess.run([RXE_VM, "--timeout", str(TIME_LIMIT_S), "--", "bash", "-c", script],
                            cwd=VERBENA.parent, capture_output=True, text=True)
    if result.returncode:
        raise Failure(f"the virtual machine failed\n{result.stdout}{result.stderr}")
    outputs = defaultdict(list)
    for key, output in zip(order, result.stdout.split(SEPARATOR)):
        outputs[key].append(output)
    return outputs
