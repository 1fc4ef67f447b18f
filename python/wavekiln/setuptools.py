"""A `build_ext` command that stands in for PyTorch's `BuildExtension`.

An extension's `.hip` and `.cu` sources go through `wavekiln lib`, and are linked in as one archive. The base class does
all the rest. It is PyTorch's if PyTorch is installed, and otherwise that of setuptools.
"""

from __future__ import annotations

import copy
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from . import executable

try:
    from torch.utils import cpp_extension
except ModuleNotFoundError:
    cpp_extension = None

Base: Any = cpp_extension.BuildExtension if cpp_extension else build_ext


class BuildExtension(Base):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        kernels = [str(source) for source in extension.sources if Path(source).suffix in (".hip", ".cu")]
        rest = copy.copy(extension)
        if not cpp_extension:
            rest.extra_compile_args = flags_for(extension, "cxx")
        if kernels:
            archive = self.build_kernels(extension, kernels)
            rest.sources = [source for source in extension.sources if str(source) not in kernels]
            rest.depends = [*extension.depends, archive]
            # The libraries follow once more, or the linker would drop those that only the kernels need.
            libraries = [f"-l{name}" for name in [*extension.libraries, "amdhip64"]]
            whole = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
            rest.extra_link_args = [*whole, *libraries, *extension.extra_link_args]
            rest.library_dirs = [*extension.library_dirs, str(rocm() / "lib")]
            rest.language = "c++"
        super().build_extension(rest)

    def build_kernels(self, extension: Extension, kernels: list[str]) -> str:
        archive = Path(self.build_temp, f"lib{extension.name}.a")
        archive.parent.mkdir(parents=True, exist_ok=True)
        listing = archive.with_suffix(".sources")
        listing.write_text("".join(f"{shlex.quote(source)}\n" for source in kernels), encoding="utf-8")

        command = [executable(), "lib", f"@{listing}", "--out", str(archive), f"--rocm={rocm()}"]
        # PyTorch compiles with hipcc, which adds flags of its own.
        hipcc = shutil.which("hipcc", path=rocm() / "bin")
        if hipcc and not os.environ.get("HIPCXX"):
            command.append(f"--compiler={hipcc}")
        if jobs := os.environ.get("MAX_JOBS"):
            command.append(f"--jobs={jobs}")
        command += [*shlex.split(os.environ.get("WAVEKILN_OPTIONS", "")), "--", *self.kernel_flags(extension)]
        # Only the flags decide the targets, as they do for PyTorch.
        environment = {name: value for name, value in os.environ.items() if name != "GPU_TARGETS"}
        if subprocess.run(command, env=environment, check=False).returncode != 0:
            raise CompileError(f"wavekiln could not build the HIP sources of {extension.name}")
        return str(archive)

    def kernel_flags(self, extension: Extension) -> list[str]:
        own = flags_for(extension, "nvcc")
        flags = ["-O3", "-fPIC", "-std=c++17"]
        flags += [f"-I{folder}" for folder in [*extension.include_dirs, *self.include_dirs]]
        flags += [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in extension.define_macros]
        flags += [f"-U{name}" for name in extension.undef_macros]
        if cpp_extension:
            flags += [*cpp_extension.COMMON_HIP_FLAGS, *cpp_extension.COMMON_HIPCC_FLAGS]
        if not any(flag.startswith(("--offload-arch=", "--amdgpu-target=")) for flag in own):
            targets = os.environ.get("PYTORCH_ROCM_ARCH", "").replace(";", " ").split()
            flags += [f"--offload-arch={target}" for target in targets]
        return [*flags, *own]


def flags_for(extension: Extension, compiler: str) -> list[str]:
    """PyTorch takes one list for all sources, or one for each of `cxx` and `nvcc`."""
    flags: Any = extension.extra_compile_args
    return list(flags.get(compiler, []) if isinstance(flags, dict) else flags)


def rocm() -> Path:
    folders = [os.environ.get("ROCM_HOME"), os.environ.get("ROCM_PATH"), cpp_extension and cpp_extension.ROCM_HOME]
    return Path(next(filter(None, folders), "/opt/rocm"))
