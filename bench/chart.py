#!/usr/bin/env python3
"""Draws docs/speed.svg from the CPU ratios in the first table of docs/benchmarks.md."""

from __future__ import annotations

from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 430, 330, 24


def ratios() -> list[tuple[str, float]]:
    page = (DOCS / "benchmarks.md").read_text()
    table = page[page.index("\n|") :].split("\n\n")[0].strip().splitlines()[2:]
    cells = [[cell.strip() for cell in row.split("|")] for row in table]
    return [(row[2].replace("`", ""), float(row[5].removesuffix("x"))) for row in cells]


def draw(rows: list[tuple[str, float]]) -> str:
    scale, height = BAR_WIDTH / max(ratio for _, ratio in rows), ROW_HEIGHT * (len(rows) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABEL_WIDTH + BAR_WIDTH + 60}" height="{height}"',
        ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABEL_WIDTH}" y="18" font-weight="bold">Times less CPU than the baseline, cold</text>',
    ]
    for place, (label, ratio) in enumerate(rows, start=1):
        y, width = place * ROW_HEIGHT + 6, ratio * scale
        lines += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width:.0f}" height="17" fill="#0072b2"/>',
            f'<text x="{LABEL_WIDTH + width + 6:.0f}" y="{y + 13}">{ratio:.1f}x</text>',
        ]
    lines.append(f'<path d="M{LABEL_WIDTH + scale:.0f} 26V{height - 16}" stroke="white"/></svg>')
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(ratios()))
