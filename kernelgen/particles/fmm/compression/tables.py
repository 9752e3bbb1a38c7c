"""The cache of a kernel's expansions. They depend on the sizes of the boxes, but on no point."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.executor import Executor
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.dtypes import DOUBLE, number_type
from kernelgen.particles.builders.chunks import Layout
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.matrices import MatrixSpec
from kernelgen.particles.builders.plans import matrix_plan
from kernelgen.particles.fmm.compression.expansions import Expansion, from_children
from kernelgen.particles.fmm.compression.homogeneity import degrees_of
from kernelgen.particles.fmm.compression.scaled import Incompressible, ScaledKernel
from kernelgen.runtime import selection
from kernelgen.runtime.backend import Device

Result = TypeVar("Result")

#: The levels that the one expansion of a homogeneous kernel is fitted for. Further away, its
#: field has no new shape.
_ALL_OCTAVES = 24


class Level(NamedTuple):
    """An expansion, and the kernel with the scales that make it serve boxes of one size."""

    expansion: Expansion
    kernel: ScaledKernel


class Tables:
    def __init__(
        self,
        core: Interaction,
        parameters: tuple[tuple[str, float], ...],
        error: float,
        real_dtype: np.dtype,
        device: Device,
    ) -> None:
        self.core, self.error, self.real_dtype = core, error, real_dtype
        self._values = partial(_values, core, dict(parameters), device)
        self._degrees = degrees_of(core)
        self._known: dict[Hashable, Any] = {}
        self._refusals: dict[tuple[float, int, int], str] = {}
        self._last: tuple[Hashable, Any] = (None, None)

    def level(self, side: float, reach: float, budget: int) -> Level:
        """For boxes whose coarsest ancestors with a far field are at most `reach` wide.

        Raises `Incompressible`, also if a new fit would take more than `budget` functions.
        """
        if self._degrees is None:
            expansion = self._expansion(side, 1 + math.ceil(math.log2(reach / side)), budget)
            return Level(expansion, expansion.kernel)
        expansion = self._expansion(1.0, _ALL_OCTAVES, budget)
        unit, (of_rows, of_columns) = expansion.kernel, self._degrees
        rows, columns = unit.rows * side**-of_rows, unit.columns * side**-of_columns
        return Level(expansion, replace(unit, side=side, rows=rows, columns=columns))

    def _expansion(self, side: float, octaves: int, budget: int) -> Expansion:
        def fitted() -> Expansion:
            kernel = ScaledKernel.of(self._values, self.core.dim, side, octaves)
            found = Expansion.of(kernel, self.error, float(np.finfo(self.real_dtype).eps), budget)
            _ = found.staircases
            return found

        if reason := self._refusals.get((side, octaves, budget)):
            raise Incompressible(reason)
        try:
            return self._once((side, octaves), fitted)
        except Incompressible as error:
            self._refusals[side, octaves, budget] = str(error)
            raise

    def between(self, parent: Level, child: Level) -> tuple[np.ndarray, np.ndarray]:
        """The matrices from children's multipoles to their parent's, and back for the locals."""

        def both() -> tuple[np.ndarray, np.ndarray]:
            (above, kernel), (below, child_kernel) = parent, child
            up = from_children(kernel, above.multipole, child_kernel, below.multipole)
            transposed = kernel.transposed(), above.local, child_kernel.transposed(), below.local
            return up, from_children(*transposed).T

        return self._once((parent.expansion, child.expansion), both)

    def _once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        if key not in self._known:
            # Of two threads the first wins, since others know a table by its identity.
            self._known.setdefault(key, make())
        found: Result = self._known[key]
        return found

    def latest(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Keep one large thing that is made of the tables, for as long as its key stays."""
        if (last := self._last)[0] != key:
            last = self._last = key, make()
        found: Result = last[1]
        return found


tables_for = lru_cache(maxsize=8)(Tables)


def _values(
    core: Interaction,
    parameters: dict[str, float],
    device: Device,
    targets: np.ndarray,
    sources: np.ndarray,
) -> np.ndarray:
    """In float64 whatever the call's precision, since the fits divide by small numbers."""
    (entries,), m, n = core.kernels, len(targets), len(sources)
    shape, dtype = (m, len(entries), n, len(entries[0])), number_type(DOUBLE, core.is_complex[0])
    plan = replace(
        matrix_plan(MatrixSpec(DOUBLE, core, "none"), Layout(("targets",), ("sources",))),
        scalars=parameters | {"n_targets": m, "n_sources": n, "first_target": 0},
        inputs={"targets": (targets, DOUBLE), "sources": (sources, DOUBLE)},
        outputs={"result0": (shape, dtype)},
    )
    backend = selection.select(device if device.has_float64 else None, needs_float64=True)
    values: np.ndarray = Executor(Workspace(CallArrays(DOUBLE), backend)).run(plan)[0]
    return values
