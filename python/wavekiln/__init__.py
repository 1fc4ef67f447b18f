"""wavekiln under pip. `wavekiln.setuptools.BuildExtension` builds an extension's HIP sources in batches."""

from __future__ import annotations

import shutil
import sysconfig
from pathlib import Path


def executable() -> str:
    """The binary that was installed with this package."""
    # pip's isolated builds install below a prefix that Python knows nothing of.
    prefixes = Path(__file__).resolve().parents[2:5]
    folders = [*(str(prefix / "bin") for prefix in prefixes), sysconfig.get_path("scripts")]
    found = shutil.which("wavekiln", path=":".join(folders)) or shutil.which("wavekiln")
    if found is None:
        raise FileNotFoundError("cannot find the wavekiln binary; install the wheel again")
    return found
