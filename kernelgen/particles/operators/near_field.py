"""Sums over nearby pairs only: by a tree code's lists, or by a cutoff."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.ir.plan import Plan
from kernelgen.operator import Arguments
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.boxes import BoxSpec, HalfPeriodSpec
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.geometry.box_tables import balancing, listed_boxes
from kernelgen.particles.geometry.cells import cell_plan
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.base import PairOperator
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

#: A cutoff this near to half a period is taken for it, since either may have been a float32.
_ROUNDING = 1e-6


class _OverBoxes(PairOperator):
    _spec: type[BoxSpec] = BoxSpec
    _periodic: tuple[bool, ...] | None = None

    @abstractmethod
    def _boxes(self, pairs: PairInputs) -> Plan:
        """The inputs and setup that give the arrays of `box_tables`."""

    def _geometry(self, pairs: PairInputs, stands_alone: bool) -> Plan:
        boxes = self._boxes(pairs).after(pairs.geometry())
        return replace(boxes, setup=[*boxes.setup, balancing(pairs.interaction.weight)])

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        fields = pairs.interaction, strengths, pairs.exclusion, self._periodic
        return plans.box_plan(self._spec(pairs.call.real_dtype, *fields))


class BoxP2P(_OverBoxes):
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

    def _boxes(self, pairs: PairInputs) -> Plan:
        assert pairs.boxes
        return listed_boxes(**pairs.boxes._tables(pairs.n_targets, pairs.n_sources))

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


class NearField(_OverBoxes):
    """Like `P2P`, but over the pairs with r <= cutoff, in time linear in points and pairs.

    Args:
        kernels: A `Kernel`, or a list of kernels of one dimension.
        cutoff: The greatest distance that counts. It is at most half of each period.
        period: One length, or one for each axis with None for an open axis. d is then the gap to
            the source's nearest image. Two images that tie, at half a period, both count.
        exclude_self: Whether target i leaves out source i, or source `target_to_source[i]`.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these.

    >>> import kernelgen as kg
    >>> points = [0.0, 1.0, 9.5]
    >>> kg.NearField(kg.Kernel("r", dim=1), cutoff=1.2, period=10)(points, points)
    array([1.5, 1. , 0.5])
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        cutoff: float,
        period: float | Sequence[float | None] | None = None,
        *,
        exclude_self: bool = False,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)
        dim = self._interaction.dim
        each: Any = period
        lengths = list(each) if np.ndim(np.array(period, object)) else [period] * dim
        if len(lengths) != dim or np.ndim(np.array(period, object)) > 1:
            raise InputError(
                f"period must be one length or {dim}, one for each axis, not {period!r}"
            )
        self._cutoff = _as_length(cutoff, "cutoff")
        self._periods = [math.inf if n is None else _as_length(n, "period") for n in lengths]
        self._periodic = tuple(length < math.inf for length in self._periods)
        if not 1e-150 < self._cutoff < 1e150:
            raise InputError(f"cutoff must be from 1e-150 to 1e150, not {cutoff!r}; P2P has none")
        share = self._cutoff / (min(self._periods) / 2)
        if share >= 1 - _ROUNDING:
            self._spec = HalfPeriodSpec
        if share > 1 + _ROUNDING:
            raise InputError(
                f"the cutoff {cutoff} is more than half the period {min(self._periods)}, "
                "so a target would meet several images of one source"
            )

    def _constructor_call(self) -> Arguments:
        kernels, options = super()._constructor_call()
        periods = [length if length < math.inf else None for length in self._periods]
        period = {"period": periods} if any(self._periodic or ()) else {}
        return kernels, {"cutoff": self._cutoff} | period | options

    def __call__(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        strengths: ArrayLike = None,
        *,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **keywords: Any,
    ) -> ArrayLike:
        """Return the sum at each target, over the sources within the cutoff.

        The arguments and the result's shape are as for `P2P`, which alone takes `client`. Each
        call sorts the points into cells; `bind` does that once.

        Raises:
            InputError: A coordinate is not finite, or as for `P2P`.
        """
        return self._returned(self._call((targets, sources, strengths), keywords, out, progress))

    def _boxes(self, pairs: PairInputs) -> Plan:
        if pairs.n_targets and pairs.n_sources:
            boxes = cell_plan(pairs.call.real_dtype, self._cutoff, self._periods, pairs.are_same)
        else:
            boxes = listed_boxes(
                boxes=np.array([[0, pairs.n_targets, 0, 0]]),
                neighbours=np.zeros((0, 2), int),
                target_counts=np.array([pairs.n_targets]),
                source_counts=np.zeros(1, int),
                target_order=np.arange(pairs.n_targets),
                source_order=np.zeros(0, int),
            )
        boxes.scalars |= {f"period{k}": length for k, length in enumerate(self._periods)}
        boxes.scalars["cutoff"] = self._cutoff
        return boxes

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        points, keywords = super()._example_of(n_targets, n_sources)
        side = self._cutoff * (n_sources / 12) ** (1 / min(self._interaction.dim, 3))
        return tuple(side * array for array in points), keywords


def _as_length(value: object, name: str) -> float:
    length = as_number(value, name)
    if isinstance(length, complex) or not length > 0:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return length
