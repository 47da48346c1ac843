"""Latency and bandwidth against message size, drawn with gnuplot."""

import subprocess
from pathlib import Path

from measures import BANDWIDTH, LATENCY, Measure, OnSharedMemory, Perftest, Ucx, size_text
from rows import as_long_as

SIZES = [1 << shift for shift in range(3, 22, 3)]

Curves = dict[str, list[Measure]]

LATENCIES: Curves = {
    "ib_send_lat": [Perftest("ib_send_lat", size, LATENCY) for size in SIZES],
    "UCX tag_lat": [Ucx("tag_lat", size, LATENCY) for size in SIZES],
}
STREAMS = [Ucx("tag_bw", size, BANDWIDTH) for size in SIZES]


def streams_of(program: str) -> list[Perftest]:
    return [as_long_as(peer, Perftest(program, peer.size, BANDWIDTH)) for peer in STREAMS]


BANDWIDTHS: Curves = {
    "ib_send_bw": [*streams_of("ib_send_bw")],
    "UCX tag_bw": [*STREAMS],
    "ib_write_bw --mmap": [*map(OnSharedMemory, streams_of("ib_write_bw"))],
}
MEASURES = [each for curve in (*LATENCIES.values(), *BANDWIDTHS.values()) for each in curve]


def panel(title: str, curves: Curves, medians: dict[Measure, float]) -> list[str]:
    plots = ", ".join(f"'-' with linespoints linewidth 2 title '{name}'" for name in curves)
    lines = [f"set title '{title}'", f"plot {plots}"]
    for curve in curves.values():
        lines += [f"{size} {medians[each]}" for size, each in zip(SIZES, curve) if each in medians]
        lines.append("e")
    return lines


def draw(medians: dict[Measure, float], path: Path) -> None:
    tics = ", ".join(f"'{size_text(size)}' {size}" for size in SIZES)
    script = [
        "set terminal svg size 900,360 font 'sans-serif,12' background 'white' noenhanced",
        "set multiplot layout 1,2",
        "set key top left Left reverse",
        "set grid",
        "set logscale xy",
        f"set xrange [{SIZES[0]}:{SIZES[-1]}]",
        f"set xtics ({tics})",
        *panel("Latency one way (µs)", LATENCIES, medians),
        "unset logscale y",
        *panel("Bandwidth (GB/s)", BANDWIDTHS, medians),
        "unset multiplot",
    ]
    path.write_bytes(subprocess.run(["gnuplot"], input="\n".join(script).encode(), check=True,
                                    stdout=subprocess.PIPE).stdout)
