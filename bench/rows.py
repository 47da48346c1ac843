"""What `make bench` measures, and how each figure should compare with its peer's."""

from dataclasses import dataclass, replace
from pathlib import Path

from allocation import Allocation
from connections import Cmpost, Cmtime
from emulated import Emulated
from measures import (BANDWIDTH, LATENCY, RATE, SLEEPS, ColdStart, Copies, Echo, Measure,
                      OnSharedMemory, Perftest, PingPong, Threads, Ucx)
from middleware import Collective, Valkey
from roce import Iperf, OverUdp, WithLoss
from scale import MEMORY, ActiveQps, AllToAll, Destruction, ManyQps

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Bound:
    """On the ratio of our figure to the peer's or, with no peer, on our figure itself."""

    sign: str
    value: float

    def holds(self, figure: float) -> bool:
        return figure <= self.value if self.sign == "<=" else figure >= self.value


def at_most(value: float) -> Bound:
    return Bound("<=", value)


def at_least(value: float) -> Bound:
    return Bound(">=", value)


@dataclass(frozen=True)
class Row:
    name: str
    ours: Measure
    peer: Measure | None = None
    target: Bound | None = None

    @property
    def uses_adapter(self) -> bool:
        return not isinstance(self.ours, (Copies, PingPong))


def latency(operation: str, *options: str, one_core: bool = False) -> Perftest:
    return Perftest(f"ib_{operation}_lat", 8, LATENCY, options, one_core)


def bandwidth(operation: str, size: int, *options: str) -> Perftest:
    return Perftest(f"ib_{operation}_bw", size, BANDWIDTH, options)


def as_long_as(peer: Ucx, test: Perftest) -> Perftest:
    """perftest's own count can be over in 0.1 ms, before the scheduler has parted its two ends."""
    return replace(test, options=("-n", str(peer.iterations)))


def beside_ucx(name: str, test: Perftest, target: Bound | None = None) -> Row:
    peer = Ucx("tag_bw", test.size, test.unit)
    return Row(name, as_long_as(peer, test), peer, target)


def without_direct_copy(test: Perftest) -> Perftest:
    return replace(test, flags=("--direct-copy=off",))


def beside_soft_roce(name: str, test: Perftest) -> Row:
    return Row(name, Emulated(test), Emulated(test, is_soft_roce=True))


def small_all_to_all(processes: int) -> AllToAll:
    """About 2.4 million messages. With 64 processes, those go round every slot of a ring."""
    return AllToAll(8, 600 * 64 * 63 // (processes * (processes - 1)), processes=processes)


VM = PingPong("vm", "process_vm_writev")
TAG_LAT = Ucx("tag_lat", 8, LATENCY)
LARGE = {"64k": 64 * KIB, "1m": MIB}
VALKEY = "valkey"

SMALL_MESSAGES = [
    Row("send_lat", latency("send"), TAG_LAT, at_most(1.3)),
    Row("bare_lat", PingPong("memory", "a bare cache line each way"), TAG_LAT),
    Row("send_lat_check", replace(latency("send"), flags=("--check",)), latency("send"),
        at_most(3)),
    beside_ucx("send_rate", Perftest("ib_send_bw", 8, RATE), at_least(1)),
    Row("write_lat", latency("write"), VM, at_most(1.2)),
    Row("read_lat", latency("read"), VM, at_most(0.6)),
    Row("atomic_lat", latency("atomic"), VM, at_most(0.6)),
    Row("ring_write_lat", without_direct_copy(latency("write")), VM),
    Row("ring_read_lat", without_direct_copy(latency("read")), VM),
]


def large_messages(name: str, target: float) -> list[Row]:
    size = LARGE[name]
    return [*(beside_ucx(f"{operation}_bw_{name}", bandwidth(operation, size),
                         at_least(2 if operation == "read" else target))
              for operation in ("write", "send", "read")),
            *(Row(f"bare_{way}_{name}", Copies(way, size), Ucx("tag_bw", size, BANDWIDTH))
              for way in ("ring", "halves"))]


LARGE_MESSAGES = [
    *large_messages("64k", 3),
    *large_messages("1m", 2.5),
    beside_ucx("write_bw_64m", bandwidth("write", 64 * MIB)),
]


def shared_bandwidth(name: str, target: float) -> Row:
    peer = Ucx("ucp_put_bw", LARGE[name], BANDWIDTH)
    test = as_long_as(peer, bandwidth("write", peer.size))
    return Row(f"shared_write_bw_{name}", OnSharedMemory(test), peer, at_least(target))


SHARED_REGIONS = [
    Row("shared_write_lat", OnSharedMemory(latency("write")), VM, at_most(0.25)),
    Row("shared_read_lat", OnSharedMemory(latency("read")), VM, at_most(0.12)),
    Row("shared_atomic_lat", OnSharedMemory(latency("atomic")), VM),
    shared_bandwidth("64k", 0.8),
    shared_bandwidth("1m", 0.9),
]

SLEEPERS_AND_THREADS = [
    Row("send_lat_events", latency("send", "-e"), PingPong("tcp", "blocking TCP"), at_most(1)),
    Row("send_lat_one_core", latency("send", one_core=True),
        PingPong("tcp", "blocking TCP", one_core=True), at_most(2)),
    Row("echo_1", Echo("verbs", 1), Echo("tcp", 1), at_least(1)),
    Row("echo_20", Echo("verbs", 20), Echo("tcp", 20), at_least(1.5)),
    Row("echo_idle", Echo("verbs", unit=LATENCY), Echo("tcp", unit=LATENCY), at_most(1)),
    Row("echo_sleeps", Echo("verbs", unit=SLEEPS), Echo("tcp", unit=SLEEPS)),
    Row("threads", Threads(2), Threads(1), at_least(1.5)),
    Row("threads_64", Threads(64), Threads(2), at_least(0.6)),
]

COLLECTIVES = [
    Row(f"mpi_{name}", Collective(call, size), Collective(call, size, uses_verbs=False))
    for name, call, size in (("allreduce", "allreduce", 8), ("allreduce_1m", "allreduce", MIB),
                             ("alltoall", "alltoall", 64 * KIB))
]

ROCE = [
    Row("roce_write_bw", OverUdp(bandwidth("write", 64 * KIB)), Iperf(), at_least(1)),
    Row("roce_send_lat", OverUdp(latency("send")), PingPong("udp", "busy-polled UDP"), at_most(2)),
    Row("roce_loss_0.1", WithLoss(1), WithLoss(0)),
    Row("roce_loss_1", WithLoss(10), WithLoss(0)),
]

EMULATED = [
    beside_soft_roce("emulated_send_lat", latency("send")),
    beside_soft_roce("emulated_write_bw", bandwidth("write", 64 * KIB, "-n", "100")),
]

SCALE = [
    *(Row(f"scale_active_{count}", ActiveQps(count), ActiveQps(1)) for count in (100, 10_000)),
    *(Row(f"scale_processes_{count}", small_all_to_all(count), small_all_to_all(2))
      for count in (8, 64)),
    Row("scale_destroy", Destruction(20_000), Destruction(2000)),
    Row("scale_busy_qp", ManyQps(100_000), ManyQps(0), at_most(1.2)),
    Row("scale_qp_memory", ManyQps(100_000, MEMORY), target=at_most(4)),
    # Enough messages to go round every slot and every byte of a ring.
    Row("scale_rings_small", AllToAll(8, 600, MEMORY), target=at_most(1024)),
    Row("scale_rings_large", AllToAll(256 * KIB, 12, MEMORY), target=at_most(1024)),
    Row("cmpost", Cmpost(3000), target=at_least(5)),
    Row("cmpost_30k", Cmpost(30000), Cmpost(3000), at_least(0.5)),
    Row("cmtime", Cmtime(3000), target=at_least(20)),
    Row("cmtime_30k", Cmtime(30000), Cmtime(3000), at_least(0.5)),
]

OVERHEAD = [
    *(Row(f"allocation_{kind}", Allocation(kind, 10_000), Allocation(kind, 0), at_most(1.1))
      for kind in ("malloc", "large", "mmap")),
    Row("start", ColdStart("ibv_devices"), target=at_most(50)),
    Row("start_and_open", ColdStart("ibv_devinfo")),
]


def sections(valkey: Path | None) -> dict[str, list[Row]]:
    """No package has Valkey with RDMA, so its row needs the directory of a build."""
    store = [Row(VALKEY, Valkey(valkey), Valkey(valkey, False), at_least(1.5))] if valkey else []
    return {
        "Small messages": SMALL_MESSAGES,
        "Large messages": LARGE_MESSAGES,
        "Regions in shared memory": SHARED_REGIONS,
        "Programs that sleep, and threads": SLEEPERS_AND_THREADS,
        "Middleware": COLLECTIVES + store,
        "RoCEv2, between two fabrics on loopback": ROCE,
        "Beside Soft-RoCE, under emulation": EMULATED,
        "Scale": SCALE,
        "Allocation and start": OVERHEAD,
    }
