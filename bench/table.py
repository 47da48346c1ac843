"""Turns the figures into a table, for the terminal and for docs/performance.md."""

import re
from pathlib import Path
from statistics import median

from measures import Measure, OnBaseline
from rows import Row

# A figure for each round, or None where the run has failed.
Samples = dict[Measure, list[float | None]]

HEADING = ["Test", "Median (range)", "Peer", "Median (range)", "Ratio", "Target"]
GENERATED = re.compile(r"(?<=<!-- bench/run --publish -->\n).*(?=<!-- end -->)", re.DOTALL)


def figures_of(samples: Samples, measure: Measure) -> list[float]:
    return [figure for figure in samples[measure] if figure is not None]


def number_text(number: float) -> str:
    return f"{number:.3g}" if number < 999 else f"{number:.0f}"


def figure_text(samples: Samples, measure: Measure) -> str:
    figures = figures_of(samples, measure)
    if not figures:
        return "failed"
    middle, low, high = map(number_text, (median(figures), min(figures), max(figures)))
    return f"{middle} {measure.unit} ({low}-{high})"


def scores_of(row: Row, samples: Samples) -> list[float]:
    """The ratio to the peer in each round or, with no peer, our figures."""
    if not row.peer:
        return figures_of(samples, row.ours)
    return [ours / theirs for ours, theirs in zip(samples[row.ours], samples[row.peer])
            if ours and theirs]


def verdict(row: Row, scores: list[float]) -> str:
    if len(scores) > 1 and isinstance(row.peer, OnBaseline):
        more_is_better = row.ours.unit.endswith("/s")
        if min(scores) > 1 or max(scores) < 1:
            return "always better" if (scores[0] > 1) == more_is_better else "ALWAYS WORSE"
    if not scores or not row.target:
        return ""
    outcome = "met" if row.target.holds(median(scores)) else "MISSED"
    return f"{row.target.sign} {row.target.value:g} {outcome}"


def cells(row: Row, samples: Samples) -> list[str]:
    scores = scores_of(row, samples)
    peer = ["", "", ""]
    if row.peer:
        peer = [row.peer.label, figure_text(samples, row.peer),
                f"{median(scores):.2f}" if scores else ""]
    return [row.ours.label, figure_text(samples, row.ours), *peer, verdict(row, scores)]


def show(rows: list[Row], samples: Samples) -> None:
    lines = [[title.upper() for title in HEADING], *(cells(row, samples) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def markdown_line(texts: list[str]) -> str:
    line = f"| {' | '.join(texts)} |\n"
    for plain, fine in (("<=", "≤"), (">=", "≥"), (" us ", " µs "), ("MISSED", "**missed**")):
        line = line.replace(plain, fine)
    return re.sub(r"(?<=\d)-(?=\d)", "–", line)


def publish(sections: dict[str, list[Row]], samples: Samples, page: Path) -> None:
    text = ""
    for title, rows in sections.items():
        text += f"\n### {title}\n\n{markdown_line(HEADING)}{'|---' * len(HEADING)}|\n"
        text += "".join(markdown_line(cells(row, samples)) for row in rows)
    page.write_text(GENERATED.sub(lambda _: text + "\n", page.read_text("utf-8")), "utf-8")
