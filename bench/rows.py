"""What `make bench` measures, and how each figure should compare with its peer's."""

from dataclasses import dataclass

from connections import Cmpost, Cmtime
from measures import BANDWIDTH, LATENCY, RATE, ColdStart, Measure, Perftest, PingPong, Ucx
from roce import Iperf, OverUdp, WithLoss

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
    target: Bound | None = None  # What the project promises.
    goal: Bound | None = None  # What it aims for.


def latency(operation: str, *options: str, one_core: bool = False) -> Perftest:
    return Perftest(f"ib_{operation}_lat", 8, LATENCY, options, one_core)


def bandwidth(name: str, operation: str, size: int, target: Bound | None = None) -> Row:
    return Row(name, Perftest(f"ib_{operation}_bw", size, BANDWIDTH),
               Ucx("tag_bw", size, BANDWIDTH), target, goal=at_least(2))


VM = PingPong("vm", "process_vm_writev")

ROWS = [
    Row("send_lat", latency("send"), Ucx("tag_lat", 8, LATENCY), at_most(4), goal=at_most(2)),
    Row("write_lat", latency("write"), VM, at_most(1.5), goal=at_most(1.2)),
    Row("read_lat", latency("read"), VM, goal=at_most(0.6)),
    Row("atomic_lat", latency("atomic"), VM, goal=at_most(0.6)),
    bandwidth("write_bw_1m", "write", MIB, at_least(1)),
    bandwidth("send_bw_1m", "send", MIB),
    bandwidth("read_bw_1m", "read", MIB),
    bandwidth("write_bw_64k", "write", 64 * KIB),
    bandwidth("send_bw_64k", "send", 64 * KIB),
    bandwidth("read_bw_64k", "read", 64 * KIB),
    Row("send_rate", Perftest("ib_send_bw", 8, RATE), Ucx("tag_bw", 8, RATE), goal=at_least(0.5)),
    Row("send_lat_events", latency("send", "-e"), PingPong("tcp", "blocking TCP"), goal=at_most(1)),
    Row("send_lat_one_core", latency("send", one_core=True),
        PingPong("tcp", "blocking TCP", one_core=True), goal=at_most(2)),
    Row("roce_write_bw", OverUdp(Perftest("ib_write_bw", 64 * KIB, BANDWIDTH)), Iperf(),
        at_least(1)),
    Row("roce_send_lat", OverUdp(latency("send")), PingPong("udp", "busy-polled UDP"), at_most(2)),
    Row("roce_loss_0.1", WithLoss(1), WithLoss(0)),
    Row("roce_loss_1", WithLoss(10), WithLoss(0)),
    Row("cmpost", Cmpost(3000), target=at_least(5)),
    Row("cmpost_30k", Cmpost(30000), Cmpost(3000), at_least(0.5)),
    Row("cmtime", Cmtime(3000), target=at_least(2)),
    Row("cmtime_30k", Cmtime(30000), Cmtime(3000), at_least(0.5)),
    Row("send_lat_check", Perftest("ib_send_lat", 8, LATENCY, checked=True), latency("send"),
        at_most(3)),
    Row("start", ColdStart("ibv_devices"), goal=at_most(50)),
    Row("start_and_open", ColdStart("ibv_devinfo")),
]
