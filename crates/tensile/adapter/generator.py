"""What a worker can be asked: to derive a logic file's solutions, and to write one kernel."""

from __future__ import annotations

import contextlib
import gc
import io
from pathlib import Path
from typing import Any

import versions
from loading import tensile
from substitutions import Substitutions

# Tensile's objects seldom form cycles, and looking for them all the time takes a large share of the work.
REQUESTS_PER_COLLECTION = 16


class SolutionError(Exception):
    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


def comparable(value: Any) -> Any:
    """Values that Python calls equal get the same `repr`."""
    if isinstance(value, dict):
        return sorted((key, comparable(item)) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return [comparable(item) for item in value]
    return float(value) if isinstance(value, (bool, int)) else value


class Generator:
    def __init__(self) -> None:
        self.common = tensile("Common")
        self.solution_class = tensile("SolutionStructs").Solution
        self.state = tensile("Utils").state
        self.substitutions = Substitutions()
        self.requests = 0
        gc.freeze()
        gc.disable()

    def derive(self, logic: dict[str, Any], solutions: list[Any], lazy: bool) -> dict[str, Any]:
        """`logic` holds a file's `document` without its solutions, and the `slot` where they go."""
        self.begin("exact")
        self.common.globalParameters["LazyLibraryLoading"] = lazy
        try:
            master = self.load(logic, solutions).library
        except (Exception, SystemExit):
            for position, solution in enumerate(solutions):
                reason, fatal = self.objection(logic, solution)
                if fatal:
                    raise SolutionError(position, reason) from None
            raise
        leaf_name, leaf = next(iter(master.lazyLibraries.items()), (None, master))
        settings: dict[tuple[str, str], int] = {}
        described: list[tuple[str, str, str]] = []
        helpers: dict[str, tuple[str, str]] = {}
        kernels = []
        for position, record in enumerate(leaf.solutions.values()):
            record.index = position
            kernel = versions.kernel_of(record.originalSolution)
            rejection = None if kernel["Valid"] else self.objection(logic, solutions[position])[0]
            kernels.append({**self.outline(kernel, settings, described), "rejection": rejection})
            for helper in record.originalSolution.getHelperKernelObjects():
                if (name := helper.getKernelName()) not in helpers:
                    helpers[name] = self.helper_text(position, helper)
        return {
            "outline": {"leaf_name": leaf_name, "settings": described, "kernels": kernels, "helpers": helpers},
            "records": [self.state(record) for record in leaf.solutions.values()],
            "master": self.state(master.library),
            "leaf": self.state(leaf.library) if lazy else None,
        }

    def write(self, logic: dict[str, Any], solution: Any, name: str, level: str) -> tuple[str, str]:
        """Returns the kernel's text under `name`, and for a HIP kernel its declaration."""
        self.begin(level)
        parsed = self.solution_class(self.reread(logic, solution)._state)
        kernel = versions.kernel_of(parsed)
        writer = versions.new_writer(kernel["KernelLanguage"])
        if kernel.get("CustomKernelName"):
            return Path(writer.getReplacementKernelPath(kernel)).read_text(), ""
        writer.getKernelName = lambda _kernel: name
        text = writer.getKernelSource(kernel)
        return text, writer.getHeaderFileString(kernel) if kernel["KernelLanguage"] == "Source" else ""

    def begin(self, level: str) -> None:
        self.substitutions.use(level)
        self.requests += 1
        if self.requests % REQUESTS_PER_COLLECTION == 0:
            gc.collect()

    def load(self, logic: dict[str, Any], solutions: list[Any]) -> Any:
        document = logic["document"].copy()
        document[logic["slot"]] = [dict(solution) for solution in solutions]
        return tensile("LibraryIO").parseLibraryLogicData(document, "this file")

    def reread(self, logic: dict[str, Any], solution: Any) -> Any:
        """One solution as Tensile reads it from a logic file, without the catalog that would go with it."""
        catalogs = tensile("SolutionLibrary").MasterSolutionLibrary
        build_catalog = vars(catalogs)["FromOriginalState"]
        catalogs.FromOriginalState = lambda *_: None
        try:
            return self.load(logic, [solution]).solutions[0]
        finally:
            catalogs.FromOriginalState = build_catalog

    def objection(self, logic: dict[str, Any], solution: Any) -> tuple[str, bool]:
        """Why Tensile rejects the solution by itself, and whether it cannot even make a record of it."""
        printed, failure = io.StringIO(), None
        try:
            with contextlib.redirect_stdout(printed):
                tensile("Contractions").Solution.FromSolutionStruct(self.reread(logic, solution))
        except (Exception, SystemExit) as error:  # noqa: BLE001
            failure = f"{type(error).__name__}: {error}"
        lines = printed.getvalue().splitlines()
        reasons = [line.removeprefix("reject:").strip() for line in lines if line.startswith("reject:")]
        return (reasons or [" ".join([*lines, failure or "no reason given"])])[-1], failure is not None

    def outline(self, kernel: Any, seen: dict[tuple[str, str], int], described: list[Any]) -> dict[str, Any]:
        """What naming needs. Each distinct setting is described once, and kernels refer to it by its place."""
        places = []
        for key in sorted(kernel._state):
            if key in self.common.validParameters or key == "Kernel":
                value = kernel[key]
                place = seen.setdefault((key, repr(value)), len(seen))
                if place == len(described):
                    text = self.solution_class.getParameterNameAbbreviation(key)
                    text += self.solution_class.getParameterValueAbbreviation(key, value)
                    described.append((key, repr(comparable(value)), text))
                places.append(place)
        return {
            "prefix": self.solution_class.getNameMin(kernel, {}),
            "custom": bool(kernel.get("CustomKernelName")),
            "assembly": kernel["KernelLanguage"] == "Assembly",
            "lanes": kernel["WavefrontSize"],
            "settings": places,
        }

    @staticmethod
    def helper_text(position: int, helper: Any) -> tuple[str, str]:
        error, source = helper.getSourceFileString()
        if error:
            raise SolutionError(position, f"its helper kernel {helper.getKernelName()} cannot be written")
        return source, helper.getHeaderFileString()
