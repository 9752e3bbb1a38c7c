"""What the two ways to a layer potential share. Each is a sum over upsampled sources."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kernelgen.execution.bound import Bound
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import ChunkAxis, Host, HostStep, Plan, Scratch, Step
from kernelgen.particles.builders.plans import ENTRIES_AT_ONCE, result_names
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.operators.arguments.inputs import PairInputs


class Method(ABC):
    """For the geometry of one call."""

    pairs: PairInputs

    @abstractmethod
    def geometry(self, purpose: str) -> Plan:
        """The inputs and the setup, for one "call", for "bind" or for the "matrix"."""

    @abstractmethod
    def summing(self, strengths: tuple[Strengths, ...], results: Plan, is_bound: bool) -> Plan:
        """The steps from the arrays "density" and "strengths" to the outputs of `results`."""

    @abstractmethod
    def matrix(self) -> Plan:
        """The steps to the outputs "matrix", one for each kernel."""

    @abstractmethod
    def transposed(self, bound: Bound, vectors: np.ndarray) -> np.ndarray:
        """The transpose for one kernel, times the columns of a matrix."""


def matrix_by_rows(
    pairs: PairInputs,
    n_sources: int,
    fine: Callable[[dict[str, tuple]], Sequence[Step]],
    per_target: Sequence[str],
    finish: Callable[[int, slice, np.ndarray], np.ndarray],
) -> Plan:
    """`fine` gives the steps that fill such arrays with some rows of the sources' matrices.

    For kernel g and those rows, `finish` turns the transpose of that block into the final one's.
    """
    interaction, real_dtype = pairs.interaction, pairs.call.real_dtype
    shapes = [(len(rows), len(rows[0])) for rows in interaction.kernels]
    blocks = {
        name: (("n_targets", a, n_sources, b), number_type(real_dtype, is_complex))
        for name, (a, b), is_complex in zip(
            result_names(len(shapes)), shapes, interaction.is_complex, strict=True
        )
    }
    axis = ChunkAxis(
        "n_targets",
        dict.fromkeys([*per_target, *(f"matrix{g}" for g in range(len(shapes)))], 0),
        first="first_target",
        most=max(ENTRIES_AT_ONCE // (n_sources * sum(a * b for a, b in shapes)), 1),
    )
    step = HostStep("goes from the sources to the nodes", partial(_finish, len(shapes), finish))
    return Plan([Scratch(blocks), *fine(blocks), step], axes=[axis])


def _finish(count: int, finish: Callable[[int, slice, np.ndarray], np.ndarray], host: Host) -> None:
    for g in range(count):
        m, a, n, b = (block := host.fetch(f"result{g}")).shape
        if m:
            first = host.scalars["first_target"]
            columns = block.reshape(m * a, n * b).T.reshape(n, b * m * a)
            host.write(f"matrix{g}", finish(g, slice(first * a, (first + m) * a), columns).T)
