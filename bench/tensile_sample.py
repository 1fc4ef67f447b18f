#!/usr/bin/env python3
"""Copies logic files, each cut down to a few solutions and the rows of its table that name them."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import yaml

SOLUTIONS, TABLE = 5, 7


def chosen(solutions: list[dict[str, Any]], count: int) -> list[int]:
    """`count` solutions at even distances, and the first of each kind: assembly, HIP and custom."""
    places = {place * len(solutions) // count for place in range(count)} if solutions else set()
    kinds = [(solution["KernelLanguage"], solution.get("CustomKernelName") or "") for solution in solutions]
    return sorted(places | {kinds.index(kind) for kind in kinds})


def cut(text: bytes, count: int) -> bytes:
    """Files of decision trees are small, and stay whole."""
    logic = yaml.load(text, yaml.CSafeLoader)
    if isinstance(logic, list):
        new_places = {old: new for new, old in enumerate(chosen(logic[SOLUTIONS], count))}
        logic[SOLUTIONS] = [{**logic[SOLUTIONS][old], "SolutionIndex": new} for old, new in new_places.items()]
        logic[TABLE] = [[sizes, [new_places[old], *rest]] for sizes, (old, *rest) in logic[TABLE] if old in new_places]
    return str(yaml.dump(logic, Dumper=yaml.CSafeDumper, default_flow_style=None)).encode()


def sample(source: Path, destination: Path, count: int, patterns: list[str]) -> None:
    for pattern in patterns:
        files = sorted(source.glob(pattern))
        if not files:
            raise SystemExit(f"nothing in {source} matches {pattern}")
        for file in files:
            copy = destination / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(cut(file.read_bytes(), count) if count else file.read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder of logic files")
    parser.add_argument("destination", type=Path)
    parser.add_argument("count", type=int, help="solutions to keep in each file, or 0 for all")
    parser.add_argument("patterns", nargs="+", metavar="GLOB", help="relative to the source")
    sample(**vars(parser.parse_args()))
