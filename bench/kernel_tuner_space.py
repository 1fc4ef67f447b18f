#!/usr/bin/env python3
"""Has Kernel Tuner build the space of a manifest's one family. Prints the seconds that took, and then the points."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import tomllib
from kernel_tuner.searchspace import Searchspace

if __name__ == "__main__":
    (family,) = tomllib.loads(Path(sys.argv[1]).read_text())["family"].values()
    started = time.perf_counter()
    space = Searchspace(family["parameters"], family["constraints"], max_threads=1024)
    print(time.perf_counter() - started)
    for point in space.list:
        print(*(f"{name}={value}" for name, value in zip(family["parameters"], point)))
