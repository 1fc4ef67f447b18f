"""Imports Tensile from its sources' content. Python's own cache trusts time stamps, and would write into the tree."""

from __future__ import annotations

import importlib
import marshal
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

# An object of Tensile's, the name of an attribute, and its new value.
Patch = tuple[Any, str, Any]

# The bound of a table of a million matrix instructions, against which only tuning checks its input.
TABLE_BOUND = re.compile(r"^validTT = \d+$", re.MULTILINE)


class EmptiedTable:
    """Takes the place of that table, so that reading it fails instead of giving another answer."""

    def __getitem__(self, _index: object) -> NoReturn:
        raise NotImplementedError("this Tensile reads its table of matrix instructions while it writes kernels")


class Importer:
    def __init__(self, package: Path, bytecode: bytes) -> None:
        self.package = package
        usable = bytecode.startswith(MAGIC_NUMBER)
        self.code: dict[str, CodeType] = marshal.loads(bytecode[len(MAGIC_NUMBER) :]) if usable else {}

    def find_spec(self, name: str, _path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        top, *rest = name.split(".")
        if top != "Tensile":
            return None
        stem = self.package.joinpath(*rest)
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return spec_from_file_location(name, file, loader=Loader(name, file, self))
        return None

    def bytecode(self) -> bytes:
        return MAGIC_NUMBER + marshal.dumps(self.code)


class Loader(SourceFileLoader):
    def __init__(self, name: str, file: Path, importer: Importer) -> None:
        super().__init__(name, str(file))
        self.importer = importer

    def get_code(self, name: str) -> CodeType:
        if name not in self.importer.code:
            source = TABLE_BOUND.sub("validTT = 0", self.get_source(name) or "")
            shown = str(Path(self.path).relative_to(self.importer.package.parent))
            self.importer.code[name] = compile(source, shown, "exec", dont_inherit=True)
        return self.importer.code[name]


def install(package: Path, bytecode: bytes) -> Importer:
    importer = Importer(package, bytecode)
    sys.meta_path.insert(0, importer)
    # Tensile imports these if it can, for parallel runs and colours, which takes longer than the rest.
    unwanted: Any = dict.fromkeys(["joblib", "rich", "tqdm"])
    sys.modules.update(unwanted)
    common = tensile("Common")
    common.validMatrixInstructions = common.validMFMA["_format9"] = EmptiedTable()
    common.validParameters["MatrixInstruction"] = EmptiedTable()
    return importer


def tensile(module: str) -> Any:
    return importlib.import_module(f"Tensile.{module}")
