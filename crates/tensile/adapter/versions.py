"""Everything that differs between versions of Tensile, and the filling of its global parameters."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from loading import tensile

NO_ISA = (0, 0, 0)

# For each group of substitutions, the files that it relies on and their digests in the versions that it was checked
# against. docs/tensile.md says how to add one.
VERIFIED: dict[str, tuple[list[str], set[str]]] = {
    "modules": (["Code.py"], {"4611e47c2d1f0bb1", "cb32ea9cd09f8315"}),
    "text helpers": (["AsmUtils.py"], {"85bd6ce2a97a6a00", "59c30d30203cda33"}),
    "register pool": (["AsmRegisterPool.py"], {"3aba6a523202fb9d", "a46b9b4c933d8340"}),
    "writer": (
        ["Code.py", "KernelWriter*.py", "Asm[MRU]*.py", "Components/*.py"],
        {"7d1edabba06ce563", "e648479a81636b1b", "293f6ee5f29605fb"},
    ),
}


def digest(group: str) -> str:
    package = Path(sys.modules["Tensile"].__path__[0])
    files = [file for pattern in VERIFIED[group][0] for file in sorted(package.glob(pattern))]
    return hashlib.sha256(b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)).hexdigest()[:16]


def is_verified(group: str) -> bool:
    return digest(group) in VERIFIED[group][1]


def release() -> tuple[int, ...]:
    return tuple(int(part) for part in sys.modules["Tensile"].__version__.split(".")[:2])


def describe() -> dict[str, Any]:
    common = tensile("Common")
    for module in ("LibraryIO", "KernelWriterAssembly", "KernelWriterSource"):
        tensile(module)
    naming = tensile("SolutionStructs").Solution.getMinNaming
    # Two made-up solutions that differ in everything show which parameters can enter a name.
    zeros, ones = ({key: n for key in common.validParameters if key != "CustomKernelName"} for n in (0, 1))
    return {
        "version": sys.modules["Tensile"].__version__,
        "code_names": common.architectureMap,
        "processors": [common.gfxName(isa) for isa in common.globalParameters["SupportedISA"]],
        "named_if_varying": [key for key, named in naming([zeros, ones]).items() if named],
        "always_named": [key for key, named in naming([zeros, zeros]).items() if named],
        "lazy_only_folder": common.globalParameters.get("ExperimentalLogicDir"),
        "extensions": ["yaml", "yml"] if release() >= (4, 42) else ["yaml"],
        "default_compiler": "amdclang++" if release() >= (4, 42) else "hipcc",
        "unverified": {group: digest(group) for group in VERIFIED if not is_verified(group)},
        "compresses": release() >= (4, 44),
    }


def configure(setup: dict[str, Any]) -> None:
    """Has Tensile set itself up for the given processors only, with no look at this machine.

    `setup["answers"]` holds what the assembler said to Tensile's trial snippets, and gains those that are missing.
    """
    common = tensile("Common")
    answers, ask, path = setup["answers"], common.tryAssembler, os.environ.get("PATH", "")

    def try_assembler(isa: tuple[int, ...], snippet: str, debug: bool = False, *options: str) -> bool:
        question = repr((common.gfxName(isa), snippet, options))
        if isa != NO_ISA and question not in answers:
            os.environ["PATH"] = path
            answers[question] = ask(isa, snippet, debug, *options)
        return bool(answers.get(question))

    common.tryAssembler = try_assembler
    common.getVersion = lambda *_, **__: setup["hip_version"]
    common.globalParameters["HipClangVersion"] = setup["hip_version"]
    common.globalParameters["SupportedISA"] = [common.gfxArch(name) for name in setup["processors"]]
    common.globalParameters["PrintLevel"] = 0
    # Before 4.44, Tensile takes the assembler from the environment and HIP's version from any `hipcc` on the path.
    os.environ.update(TENSILE_ROCM_ASSEMBLER_PATH=setup["assembler"], PATH="")
    parameters = {
        "RuntimeLanguage": "HIP",
        "CodeObjectVersion": setup["code_object_version"],
        "MergeFiles": setup["merge_files"],
        "CodeFromFiles": False,
        "ROCmAgentEnumeratorPath": False,
        "IgnoreAsmCapCache": True,
        "PrintSolutionRejectionReason": True,
        "CxxCompiler": "hipcc",
    }
    if release() >= (4, 44):
        parameters.update(CCompiler="hipcc", Assembler=setup["assembler"], OffloadBundler="", HipConfig="")
    common.assignGlobalParameters(parameters)
    common.globalParameters["CurrentISA"] = NO_ISA
    os.environ["PATH"] = path


def expected_capabilities(hip_version: str) -> Any:
    common = tensile("Common")
    if hasattr(common, "CACHED_ASM_CAPS"):
        return common.CACHED_ASM_CAPS
    numbers = (int(part.split("-")[0]) for part in hip_version.split(".")[:3])
    return common.getCapabilitiesCache(common.SemanticVersion(*numbers))


def probe(setup: dict[str, Any]) -> dict[str, Any]:
    """What the assembler can do for one processor, and how Tensile would call it."""
    common, answers = tensile("Common"), setup["answers"]
    isa = common.gfxArch(setup["processors"][0])
    expected = expected_capabilities(setup["hip_version"]).get(isa, {})
    # The answers are cached, so an unexpected refusal, which may be a killed process, is asked again.
    for _ in range(2):
        for refused in [question for question, accepted in answers.items() if not accepted]:
            del answers[refused]
        configure(setup)
        found = common.globalParameters["AsmCaps"].get(isa, {})
        lacking = [name for name, present in expected.items() if present and not found.get(name)]
        if not lacking:
            break
    writer = new_writer("Assembly")
    return {
        "answers": answers,
        "supported": bool(found.get("SupportedISA")),
        "lacking": lacking,
        "assemble": {
            lanes: [*filter(None, writer.getCompileArgs("", "kernel.o", isa=isa, wavefrontSize=lanes)[1:])]
            for lanes in (32, 64)
        },
        "link": writer.getLinkCodeObjectArgs([], "kernels.co")[1:],
    }


def new_writer(language: str) -> Any:
    """A writer that has seen no other kernel, so that a kernel's text cannot depend on the order of work."""
    name = f"KernelWriter{language}"
    writer = getattr(tensile(name), name)
    takes_flag = "removeTemporaries" in inspect.signature(writer).parameters
    return writer({}, None, True) if takes_flag else writer({}, None)


def kernel_of(solution: Any) -> Any:
    kernels = solution.getKernels()
    return kernels[0] if isinstance(kernels, list) else kernels
