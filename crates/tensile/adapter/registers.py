"""A faster way for Tensile's register pools to find free registers.

Each pool gets a byte for each register, set if it is free, in which `find` does the search. Whatever else changes a
register drops those bytes, and they are made again when next needed.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

from loading import Patch, tensile

FREE, TAKEN = b"\1", b"\0"


def sets_status(function: Any) -> bool:
    steps = dis.get_instructions(function) if isinstance(function, FunctionType) else ()
    return any(step.opname == "STORE_ATTR" and step.argval == "status" for step in steps)


def forgetting(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        self.free_bytes = None
        return method(self, *arguments, **options)

    return call


def register_pool() -> Iterator[Patch]:
    pool_class = tensile("AsmRegisterPool").RegisterPool
    free, used = pool_class.Status.Available, pool_class.Status.InUse
    stock_out, stock_in = forgetting(pool_class.checkOutAligned), pool_class.checkIn
    pool_class.free_bytes = None

    def check_out(
        self: Any, size: int, alignment: int, tag: str = "_untagged_aligned_", preventOverflow: int = -1, **more: Any
    ) -> Any:
        pool, marks, wanted = self.pool, self.free_bytes, FREE * size
        if more or size <= 0:
            return stock_out(self, size, alignment, tag, preventOverflow, **more)
        # The writer also appends to a pool by itself.
        if marks is None or len(marks) != len(pool):
            marks = self.free_bytes = bytearray([register.status is free for register in pool])
        start = marks.find(wanted)
        while start > 0 and start % alignment:
            start = marks.find(wanted, start + alignment - start % alignment)
        if start < 0:
            start = -(-len(marks.rstrip(FREE)) // alignment) * alignment
            may_grow = not (self.defaultPreventOverflow if preventOverflow == -1 else preventOverflow)
            # Versions differ in how they grow an empty pool, and in the tags of padding, which show for SGPRs.
            if not (may_grow and start and self.type == "v"):
                return stock_out(self, size, alignment, tag, preventOverflow)
            pool += [self.Register(free, tag) for _ in range(len(pool), start + size)]
            marks += FREE * (len(pool) - len(marks))
        marks[start : start + size] = TAKEN * size
        for register in pool[start : start + size]:
            register.status = used
            register.tag = tag
        self.checkOutSize[start] = size
        if hasattr(self, "checkOutSizeCache"):
            self.checkOutSizeCache[tag] = size
        return start

    def check_in(self: Any, start: int) -> None:
        size, marks = self.checkOutSize.pop(start, None), self.free_bytes
        if size is None:
            stock_in(self, start)
            return
        for register in self.pool[start : start + size]:
            register.status = free
        if marks is not None:
            marks[start : start + size] = FREE * size

    replaced = {name: forgetting(method) for name, method in vars(pool_class).items() if sets_status(method)}
    replaced.update(checkOutAligned=check_out, checkIn=check_in)
    yield from ((pool_class, name, method) for name, method in replaced.items())
    # Python 3.11 is slow to look up the members of an enumeration.
    yield pool_class, "Status", SimpleNamespace(**pool_class.Status.__members__)
