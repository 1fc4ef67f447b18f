#!/usr/bin/env python3
"""Takes the place of CK's pooling generator: `wavekiln pooling` has the same flags."""

import os
import shutil
import sys

EXPORTED_BY: str = "@WAVEKILN@"

program: str = EXPORTED_BY if os.path.exists(EXPORTED_BY) else shutil.which("wavekiln") or "wavekiln"
os.execvp(program, [program, "pooling", *sys.argv[1:]])
