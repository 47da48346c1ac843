"""RoCEv2 between two fabrics on loopback, and its bare peer for bandwidth."""

import ipaddress
import json
import os
import subprocess
import sys
from dataclasses import dataclass

from measures import (BANDWIDTH, VERBENA, Perftest, PerftestVariant, adapter, client_output,
                      output_of, verbena)

LOSSY_WRITES = Perftest("ib_write_bw", 1 << 16, BANDWIDTH, ("-n", "2000"))


def on_wire(side: int) -> list[str]:
    """The addresses are this run's own, so that they are free."""
    side += 0 if adapter.get() == VERBENA else 2
    address = ipaddress.IPv4Address("127.0.0.0") + (os.getpid() % 2**20 << 3 | side)
    return [*verbena("run", f"bench-{address}"), "--roce", str(address), "--"]


class OverUdp(PerftestVariant):
    note = "RoCEv2"

    def take(self) -> float:
        command = self.test.command()
        return self.test.figure(client_output(on_wire(1) + command, on_wire(2) + command))


@dataclass(frozen=True)
class WithLoss:
    """In a network namespace whose loopback carries single packets, and loses some both ways."""

    per_mille: int
    unit: str = BANDWIDTH

    @property
    def label(self) -> str:
        return f"ib_write_bw, 64 KiB, RoCEv2 unbatched, {self.per_mille / 10:g}% loss"

    def take(self) -> float:
        return float(output_of(["env", f"VERBENA={adapter.get()}", "unshare", "--map-root-user",
                                "--net", sys.executable, __file__, str(self.per_mille)]))


def take_in_namespace(per_mille: int) -> float:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    output_of(["ip", "link", "set", "lo", "gso_max_segs", "1", "up"])
    subprocess.run(["nft", "-f", "-"], check=True, text=True, input=f"""table inet loss {{
        chain in {{
            type filter hook input priority 0
            udp dport 4791 numgen random mod 1000 < {per_mille} drop
        }}
    }}""")
    return OverUdp(LOSSY_WRITES).take()


@dataclass(frozen=True)
class Iperf:
    label: str = "iperf3, one TCP stream"
    unit: str = BANDWIDTH

    def take(self) -> float:
        output = client_output(["iperf3", "--server", "--one-off", "--bind", "127.0.0.1"],
                               ["iperf3", "--json", "--time", "1"], ["--client"])
        return float(json.loads(output)["end"]["sum_received"]["bits_per_second"]) / 8e9


if __name__ == "__main__":
    print(take_in_namespace(int(sys.argv[1])))
