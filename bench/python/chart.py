"""Draws each ratio that has a target. Usage: chart.py BENCH.json >CHART.svg."""

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 860, 440, 810, 64, 22
LEAST, MOST = 0.1, 30.0


def x_of(ratio: float) -> float:
    """The axis is logarithmic."""
    share = math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
    return round(LEFT + (RIGHT - LEFT) * share, 1)


def label(x: float, y: float, words: str, anchor: str = "start") -> str:
    """A line of text."""
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(y: int, comparison: dict[str, Any]) -> list[str]:
    """From 1, where hotrow and the peer are level, with a tick at the target."""
    ratio, target = comparison["ratio"], comparison["target_ratio"]
    start, end = sorted((x_of(1), x_of(ratio)))
    colour = "#2563eb" if ratio >= target else "#d97706"
    return [
        label(LEFT - 8, y + 15, f"{comparison['work']} / {comparison['peer']}", "end"),
        f'<rect x="{start}" y="{y + 4}" width="{end - start:.1f}" height="14" fill="{colour}"/>',
        f'<path d="M{x_of(target)} {y + 1}v20" stroke="#101828" stroke-width="2"/>',
        label(WIDTH - 12, y + 15, f"{ratio:.2f}", "end"),
    ]


def chart(results: dict[str, Any]) -> str:
    """The whole picture."""
    rows = [each for each in results["comparisons"] if "target_ratio" in each]
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        'font-family="sans-serif" font-size="12" fill="#344054">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        label(
            12, 24, f"hotrow's rate over its peer's, on {results['cores']} {results['cpu']} cores"
        ),
        label(12, 42, "The tick is the target: blue meets it, and orange does not."),
    ]
    for mark in (0.1, 0.3, 1, 3, 10, 30):
        parts.append(f'<path d="M{x_of(mark)} {TOP}V{bottom}" stroke="#e4e7ec"/>')
        parts.append(label(x_of(mark), bottom + 18, f"{mark}x", "middle"))
    for number, comparison in enumerate(rows):
        parts += bar(TOP + ROW * number, comparison)
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(json.loads(Path(sys.argv[1]).read_text())))
