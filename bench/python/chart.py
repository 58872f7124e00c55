"""Draws each ratio that has a target. Usage: chart.py BENCH.json|GPU.json >CHART.svg."""

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 860, 440, 810, 64, 22
LEAST, MOST = 0.1, 30.0

# For each figure of a GPU: its work, its target on an H100, its peer, and either the peer's
# published figure or the name of that of the same run.
GPU_WORK: dict[str, tuple[str, float, str, float | str]] = {
    "sgd_ms": ("SGD step", 0.75, "FBGEMM, as published", 0.96),
    "adam_ms": ("Adam step", 1.1, "FBGEMM, as published", 1.35),
    "sgd_cached_ms": ("SGD step, 80% cached", 2.4, "FBGEMM, as published", 4.78),
    "adam_cached_ms": ("Adam step, 80% cached", 7.5, "FBGEMM, as published", 14.98),
    "pooled_ms": ("Pooled step", 0.9, "torch.nn.EmbeddingBag", "pooled_embeddingbag_ms"),
    "request_us": ("Serving request", 40, "a plain gather", "request_gather_us"),
    "lookup_gkeys_s": ("1M lookups", 4.2, "a plain gather", "lookup_gather_gkeys_s"),
}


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


def gpu_comparisons(figures: dict[str, float]) -> list[dict[str, Any]]:
    """For those of a GPU's figures that were measured."""
    rows = []
    for name, (work, target, peer, source) in GPU_WORK.items():
        if name in figures:
            theirs = figures[source] if isinstance(source, str) else source
            power = 1 if name.endswith("_gkeys_s") else -1  # A rate, or else a time.
            ratio, wanted = ((value / theirs) ** power for value in (figures[name], target))
            rows.append({"work": work, "peer": peer, "ratio": ratio, "target_ratio": wanted})
    return rows


def chart(results: dict[str, Any]) -> str:
    """The whole picture."""
    if "card" in results:
        rows, machine = gpu_comparisons(results["figures"]), f"an {results['card']}"
    else:
        rows = [each for each in results["comparisons"] if "target_ratio" in each]
        machine = f"{results['cores']} {results['cpu']} cores"
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        'font-family="sans-serif" font-size="12" fill="#344054">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        label(12, 24, f"hotrow's rate over its peer's, on {machine}"),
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
