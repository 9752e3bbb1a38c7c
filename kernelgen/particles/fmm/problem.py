"""What a fast sum is asked for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernelgen.ir.dtypes import number_type
from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Plan
from kernelgen.particles.builders.chunks import Layout
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.plans import sum_plan
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.symbolic.lowering.tape import INDEX


@dataclass(frozen=True)
class Problem:
    """It holds no array. Those are the plan's, under the names that `PairInputs` gives them."""

    real_dtype: np.dtype
    interaction: Interaction
    exclusion: str
    tolerance: float
    #: Whether the targets and the sources are one array.
    are_same: bool
    #: The kernels' arguments for the formula's parameters.
    parameters: tuple[tuple[str, float], ...]
    is_bound: bool
    #: Whether to grow a tree even for few points, as an example for inspection needs.
    insists: bool = False
    #: Whether it is a layer potential's smooth sum. Corrections cancel its near terms, which so
    #: must be right to rounding. And its expansions must pay for their fit with no later sum.
    serves_layer: bool = False

    @property
    def near_exclusion(self) -> str:
        """Sorting keeps a target beside its own source only if they are one point."""
        return "listed" if self.exclusion == "same" and not self.are_same else self.exclusion

    def data(self, side: str) -> dict[str, tuple[int, np.dtype]]:
        """The width and type of each array of per-point data of the "target" or the "source"."""
        is_complex = self.interaction.complex_names.__contains__
        return {
            code_name(side, k, name): (width, number_type(self.real_dtype, is_complex(name)))
            for k, (name, width) in enumerate(getattr(self.interaction, f"{side}_data"))
        }

    def arrays(self, side: str) -> dict[str, tuple[int, np.dtype]]:
        """The same for every input but the strengths that has a row for each such point."""
        found = {f"{side}s": (self.interaction.dim, self.real_dtype), **self.data(side)}
        is_listed = side == "target" and self.exclusion == "listed"
        return found | {"target_to_source": (1, INDEX)} if is_listed else found

    def result_type(self, kernel: int, strengths: Strengths) -> np.dtype:
        is_complex = strengths.is_complex or self.interaction.is_complex[kernel]
        return number_type(self.real_dtype, is_complex)

    def direct(self, strengths: tuple[Strengths, ...]) -> Plan:
        spec = SumSpec(self.real_dtype, self.interaction, strengths, self.exclusion)
        return sum_plan(spec, Layout((*self.arrays("target"),), (*self.arrays("source"),)))
