"""Sums over the nearby pairs that a tree code has listed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.ir.plan import Plan
from kernelgen.operator import Arguments
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.geometry.box_tables import balancing, listed_boxes
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.base import PairOperator
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


class BoxP2P(PairOperator):
    """Like `P2P`, but each target sums only over the sources that `boxes` lists for its box.

    The points are in tree order. A target in none of the target boxes gets zero.

    Args:
        kernels: A `Kernel`, or a list of kernels of one dimension.
        exclude_self: Whether target i leaves out source i, or source `target_to_source[i]`.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these.

    >>> import kernelgen as kg
    >>> each_alone = kg.BoxLists([0, 1], [0, 2], [2, 1], [0, 2], [2, 1], [0, 1, 2], [0, 1])
    >>> points = [0.0, 1.0, 5.0]
    >>> kg.BoxP2P(kg.Kernel("r", dim=1))(points, points, boxes=each_alone)
    array([1., 1., 0.])
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        *,
        exclude_self: bool = False,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)

    def __call__(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        strengths: ArrayLike = None,
        *,
        boxes: BoxLists | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **keywords: Any,
    ) -> ArrayLike:
        """Return the sum at each target, over the sources that the `BoxLists` give it.

        The other arguments and the result's shape are as for `P2P`, which alone takes `client`.

        Raises:
            InputError: A box reaches past the points, or as for `P2P`.
        """
        keywords["boxes"] = boxes
        return self._returned(self._call((targets, sources, strengths), keywords, out, progress))

    def _pairs(
        self,
        call: CallArrays,
        targets: ArrayLike,
        sources: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> PairInputs:
        boxes = values.pop("boxes", None)
        if not isinstance(boxes, BoxLists):
            raise InputError(f"boxes= must be a kernelgen.BoxLists, not {type(boxes).__name__}")
        pairs = super()._pairs(call, targets, sources, values, parameters)
        pairs.boxes = boxes
        return pairs

    def _geometry(self, pairs: PairInputs, stands_alone: bool) -> Plan:
        assert pairs.boxes
        boxes = listed_boxes(**pairs.boxes._tables(pairs.n_targets, pairs.n_sources))
        boxes = boxes.after(pairs.geometry())
        return replace(boxes, setup=[*boxes.setup, balancing(pairs.interaction.weight)])

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        fields = pairs.interaction, strengths, pairs.exclusion
        return plans.box_plan(BoxSpec(pairs.call.real_dtype, *fields))

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        arguments, keywords = super()._example_of(n_targets, n_sources)
        # Boxes of about 37 targets, each with three neighbours.
        count = n_targets // 37 + 1
        ours, theirs = (np.linspace(0, n, count + 1, dtype=int) for n in (n_targets, n_sources))
        neighbours = (np.arange(count)[:, None] + [-1, 0, 1]).ravel() % count
        boxes = BoxLists(
            np.arange(count),
            ours,
            np.diff(ours),
            theirs,
            np.diff(theirs),
            3 * np.arange(count + 1),
            neighbours,
        )
        return arguments, {**keywords, "boxes": boxes}
