"""Faster equivalents for the few functions in which Tensile's kernel writer spends most of its time.

They are put in place at run time, and can be taken out again. The copy is exact by construction. The others replace
a function, or rely on how the writer uses its lists, and so run only on the sources listed in `versions.VERIFIED`.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from types import SimpleNamespace
from typing import Any

import versions
from loading import Patch, tensile
from registers import register_pool

COPY_HOOKS = ("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__slots__", "__new__")
# Shorter modules are counted faster than they are looked up.
LONG_MODULE = 8


class Substitutions:
    def __init__(self) -> None:
        for module in ("KernelWriterAssembly", "KernelWriterSource", "LibraryIO"):
            tensile(module)
        groups = [group for group in versions.VERIFIED if versions.is_verified(group)]
        fast = [*copying(share_leaves="writer" in groups), *(patch for group in groups for patch in GROUPS[group]())]
        stock = [(owner, name, vars(owner)[name]) for owner, name, _ in fast]
        self.levels = {"stock": stock, "exact": [*stock, *copying(share_leaves=False)], "fast": fast}
        self.level = "stock"

    def use(self, level: str) -> None:
        if level != self.level:
            self.level = level
            for owner, name, value in self.levels[level]:
                setattr(owner, name, value)


def everywhere(old: Any, new: Any) -> Iterator[Patch]:
    """Each module of Tensile's that imported `old` has its own name for it."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("Tensile."):
            yield from ((module, name, new) for name, value in vars(module).items() if value is old)


def copying(share_leaves: bool) -> Iterator[Patch]:
    """`deepcopy` without the pickling protocol, for objects whose class does not use it."""
    code = tensile("Code")
    module_class = code.Module
    shared: set[type] = {str, int, float, bool, type(None)}
    if share_leaves:
        # The writer never changes an instruction or a text once it has made it.
        shared |= {code.TextBlock, code.Inst, code.GlobalReadInst, code.LocalReadInst, code.LocalWriteInst}
    plain: set[type] = set()

    def clone(original: Any, memo: dict[int, Any]) -> Any:
        kind = type(original)
        if id(original) in memo:
            return memo[id(original)]
        twin: Any
        if kind in plain:
            twin = memo[id(original)] = object.__new__(kind)
            twin.__dict__ = {k: v if type(v) in shared else clone(v, memo) for k, v in vars(original).items()}
        elif kind is list:
            twin = memo[id(original)] = []
            twin += [item if type(item) in shared else clone(item, memo) for item in original]
        elif kind is dict and shared.issuperset(map(type, original)):
            twin = memo[id(original)] = {}
            twin.update({k: v if type(v) in shared else clone(v, memo) for k, v in original.items()})
        elif kind in shared:
            return original
        elif isinstance(original, Enum):
            shared.add(kind)
            return original
        elif kind.__module__.startswith("Tensile.") and not any(
            hook in vars(base) for base in kind.__mro__[:-1] for hook in COPY_HOOKS
        ):
            plain.add(kind)
            return clone(original, memo)
        else:
            return copy.deepcopy(original, memo)
        return twin

    def deepcopy(original: Any) -> Any:
        return clone(original, {})

    def clone_tree(module: Any) -> Any:
        """For verified writers, which never rely on one module being in a tree twice."""
        if type(module) is not module_class or module.tempVgpr is not None:
            return clone(module, {})
        twin = module_class(module.name)
        if module.itemList:
            twin.itemList = [item if type(item) in shared else clone_tree(item) for item in module.itemList]
        return twin

    fast = clone_tree if share_leaves else deepcopy
    yield from everywhere(copy.deepcopy, fast)
    yield from everywhere(copy, SimpleNamespace(**{**vars(copy), "deepcopy": fast}))


def counting() -> Callable[[Any, type], int]:
    module_class = tensile("Code").Module

    def count_type(module: Any, kind: type) -> int:
        count = 0
        for item in module.itemList:
            if isinstance(item, module_class):
                if item.itemList:
                    count += count_type(item, kind)
            elif isinstance(item, kind):
                count += 1
        return count

    return count_type


def modules() -> Iterator[Patch]:
    """The scheduler pads its lists with 199 empty modules for each instruction, and these pass over them."""
    module_class, text_class = tensile("Code").Module, tensile("Code").TextBlock

    def gather(module: Any, texts: list[str]) -> list[str]:
        for item in module.itemList:
            if type(item) is not module_class:
                texts.append(item.text if type(item) is text_class else str(item))
            elif item.itemList:
                gather(item, texts)
        return texts

    yield module_class, "countType", counting()
    yield module_class, "__str__", lambda module: "".join(gather(module, [])) if module.itemList else ""


def writer() -> Iterator[Patch]:
    """While it schedules one iteration, the writer changes the modules that it counts only by shortening them."""
    code, writer_class = tensile("Code"), tensile("KernelWriter").KernelWriter
    schedule, count_type = writer_class.makeSubIterSchedule, counting()
    counts: dict[tuple[Any, type, int], int] = {}

    def remembering(module: Any, kind: type) -> int:
        if len(module.itemList) < LONG_MODULE:
            return count_type(module, kind)
        key = (module, kind, len(module.itemList))
        if key not in counts:
            counts[key] = count_type(module, kind)
        return counts[key]

    def schedule_remembering(*arguments: Any, **options: Any) -> Any:
        code.Module.countType = remembering
        try:
            return schedule(*arguments, **options)
        finally:
            code.Module.countType = count_type
            counts.clear()

    yield writer_class, "makeSubIterSchedule", schedule_remembering


def text_helpers() -> Iterator[Patch]:
    utilities = tensile("AsmUtils")
    stock = utilities.inst

    def instruction(*parts: Any) -> str:
        """Two to four operands are the usual cases, and Tensile leaves an empty last one out."""
        count = len(parts)
        if not 4 <= count <= 6 or parts[-2] == "":
            return stock(*parts)  # type: ignore[no-any-return]
        if count == 4:
            text = f"{parts[0]!s} {parts[1]!s}, {parts[2]!s}"
        elif count == 5:
            text = f"{parts[0]!s} {parts[1]!s}, {parts[2]!s}, {parts[3]!s}"
        else:
            text = f"{parts[0]!s} {parts[1]!s}, {parts[2]!s}, {parts[3]!s}, {parts[4]!s}"
        return f"{text.ljust(50)} // {parts[-1]!s}\n"

    yield from everywhere(stock, instruction)
    for function in (utilities.vgpr, utilities.sgpr, utilities.accvgpr):
        yield from everywhere(function, functools.lru_cache(maxsize=1 << 14, typed=True)(function))


GROUPS: dict[str, Callable[[], Iterator[Patch]]] = {
    "modules": modules,
    "text helpers": text_helpers,
    "register pool": register_pool,
    "writer": writer,
}
