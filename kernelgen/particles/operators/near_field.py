"""Sums, and other reductions, over the pairs within a cutoff."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.bound import Bound
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.inspection import verify
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.execution.workspace import to_host
from kernelgen.interop.scipy import Product, sparse_matrix
from kernelgen.ir.plan import Plan
from kernelgen.ir.spec import KernelSpec
from kernelgen.operator import Arguments
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.near import listing
from kernelgen.particles.near.lattice import lattice_of
from kernelgen.particles.near.search import without_layout
from kernelgen.particles.near.sums import NearSumSpec, sum_plan
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.arguments.surroundings import (
    CELL,
    CUTOFFS,
    Surroundings,
    as_cutoff,
    check_cell_shape,
    swapped,
    take_own,
)
from kernelgen.particles.operators.p2p import P2P
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class NearField(P2P):
    """Like `P2P`, but over the pairs with r <= cutoff, in time linear in the points and the pairs.

    In a periodic cell, each image of a source within the cutoff is a pair of its own, a particle's
    own images included. d and r are then those of the image, while x and y stay as they were given.

    Args:
        kernels: A `Kernel`, or a list of kernels of one dimension.
        cutoff: The greatest distance that counts. Without it, each call gives its own.
        period: In the place of `cell`, the sides of a box: one length, or one for each axis with
            None for an open axis.
        cell: (dim, dim), with a lattice vector in each row. A call may give another.
        periodic: For each of those vectors, whether the cell repeats along it. By default it does
            along all that are not zero.
        exclude_self: Whether target i leaves out source i, or source `target_to_source[i]`. Only
            the nearest image is left out.
        reduction: As for `P2P`.
        count: As for `P2P`.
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

    _takes_long_vectors = False

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        cutoff: float | None = None,
        period: float | Sequence[float | None] | None = None,
        *,
        cell: ArrayLike = None,
        periodic: bool | Sequence[bool] | None = None,
        exclude_self: bool = False,
        reduction: str | tuple[str, str] = "sum",
        count: int | None = None,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        options: Any = {"device": device, "dtype": dtype, "schedule": schedule}
        super().__init__(
            kernels, exclude_self=exclude_self, reduction=reduction, count=count, **options
        )
        dim = self._interaction.dim
        self._cutoff = None if cutoff is None else as_cutoff(cutoff, "cutoff")
        self._periodic = None if periodic is None else _flags(periodic, dim)
        self._periods = _periods(period, dim)
        if any(self._periods):
            if cell is not None or periodic is not None:
                raise InputError("pass period= for a box, or cell= and periodic=, but not both")
            cell = np.diag([length or 0.0 for length in self._periods])
        # A tensor stays the caller's, who may change it or want its gradient.
        self._cell = cell
        if arrays.is_torch(cell):
            check_cell_shape(tuple(cell.shape), dim)
        elif cell is not None:
            self._cell = to_host(cell, CELL).copy()
            check_cell_shape(self._cell.shape, dim)
            if self._cell.dtype.kind != "c":
                lattice_of(self._cell, self._periodic)

    def _surroundings(self) -> dict[str, Any]:
        """The constructor's keywords that say which pairs count."""
        cell = self._cell.tolist() if isinstance(self._cell, np.ndarray) else self._cell
        box = {"period": self._periods} if any(self._periods) else {"cell": cell}
        given = {"cutoff": self._cutoff, **box, "periodic": self._periodic}
        return {name: value for name, value in given.items() if value is not None}

    def _constructor_call(self) -> Arguments:
        kernels, options = super()._constructor_call()
        return kernels, self._surroundings() | options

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
        """Return the result at each target, over the sources within the cutoff.

        The arguments and the result's shape are as for `P2P`, which alone takes `client`. Each
        call searches for the neighbours; `bind` does that once. All methods also take these:

        Args:
            target_cutoff: (m,) cutoffs of the targets, or one number.
            source_cutoff: (n,) cutoffs of the sources, or one number. A pair counts if it is within
                any cutoff that it has.
            cell: (dim, dim) in the place of the operator's. With batch axes first, or in a ragged
                batch with one axis for the clouds' numbers, each cloud has its own.
            exclude_pairs: (k, 2) indices of particles that leave each other's nearest image out,
                such as bonded atoms. The targets and the sources are then the same particles.

        Raises:
            InputError: A coordinate is not finite, the cell is flat, or as for `P2P`.
        """
        each, parameters = keywords.pop("strengths_each", None), keywords.pop("parameters", None)
        parameters = self._with_cell(keywords, parameters)
        arguments = targets, sources, strengths, each, keywords, parameters
        return self._called(arguments, out, progress, None)

    def bind(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Bound:
        """Search for the neighbours once, and return a function of the strengths alone.

        It takes the arguments of a call, but no strengths.

        Raises:
            InputError: An argument is not what a call needs.
        """
        parameters = self._with_cell(values, parameters)
        return super().bind(targets, sources, parameters=parameters, **values)

    def _with_cell(
        self, values: dict[str, Any], parameters: Mapping[Any, Any] | None
    ) -> Mapping[Any, Any] | None:
        """Make the operator's cell one of the call's `values`, if it is a tensor and so may change.

        Returns the parameters, which take over a formula's own value of that name.
        """
        if arrays.is_torch(self._cell):
            own = self._own_keywords(values, parameters)
            if CELL in values:
                parameters = {**(parameters or {}), CELL: values.pop(CELL)}
            values |= {CELL: self._cell} | own
        return parameters

    def pairs(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
        """Return the neighbour list: the k pairs that count, as (rows, columns, shifts).

        `rows` are (k,) indices of targets, ascending, and `columns` those of sources. `shifts` are
        (k, dim) integers with d = targets[rows] - (sources[columns] + shifts @ cell). All three are
        of the points' kind of array. The arguments are those of `bind`, but the formula's values
        may be left out.

        Raises:
            InputError: The points have batch axes, or as for a call.
            DeviceError: The list does not fit the device.
        """
        progress = self._own_progress(progress, values)
        own = self._own_keywords(values, parameters)
        own |= {name: value for name, value in values.items() if name not in self._names}
        plain = self._like([Kernel("1", self._interaction.dim)])
        with arrays.without_gradients():
            call, pairs = plain._listed("pairs", targets, sources, own, None)
            plan = listing.pairs_plan(pairs.surroundings.search)
            rows, columns, shifts = self._run(call, plan.after(self._geometry(pairs)), progress)
        return rows, columns, shifts

    def matrix(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> csr_array | tuple[csr_array, ...]:
        """Return the (a m, b n) matrix of `P2P.matrix` as a SciPy `csr_array`, on the host.

        The arguments are those of `bind`. The images of one source add up in its entry. A list of
        kernels gives a tuple of matrices.

        Raises:
            InputError: The points have batch axes, the reduction is not a sum, or as for a call.
            DeviceError: The entries do not fit the device.
        """
        self._check_matrix("matrix")
        progress = self._own_progress(progress, values)
        call, pairs = self._listed("matrix", targets, sources, values, parameters)
        plan = listing.blocks_plan(pairs.surroundings.search, pairs.interaction)
        results = self._run(call, plan.after(self._geometry(pairs)), progress)
        rows, columns, *blocks = (to_host(each, "the matrix") for each in results)
        counts = pairs.n_targets, pairs.n_sources
        return self._returned([sparse_matrix(rows, columns, each, counts) for each in blocks])

    def entries(self, /, *arguments: Any, **keywords: Any) -> ArrayLike:
        """Raise `InputError`, since the sparse `matrix` can be indexed at no more cost."""
        raise InputError(
            "NearField has no entries; take them from the sparse matrix[rows, columns]"
        )

    def _listed(self, method: str, *arguments: Any) -> tuple[CallArrays, PairInputs]:
        pairs = self._pairs(call := CallArrays(self._dtype), *arguments)
        if pairs.rows.rank:
            raise InputError(f"{method} takes no batch axes; pass a ragged batch")
        return call, pairs

    def _pairs(
        self,
        call: CallArrays,
        targets: ArrayLike,
        sources: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> PairInputs:
        own = self._own_keywords(values, parameters)
        pairs = super()._pairs(call, targets, sources, values, parameters)
        pairs.surroundings = Surroundings(pairs, own, self._cutoff, self._cell, self._periodic)
        return pairs

    def _geometry(self, pairs: PairInputs, stands_alone: bool = True) -> Plan:
        geometry: Plan = pairs.surroundings.geometry()
        return geometry

    def _sum_spec(self, pairs: PairInputs, strengths: tuple[Strengths, ...]) -> NearSumSpec:
        direct = super()._sum_spec(pairs, strengths)
        fields: dict[str, Any] = vars(direct) | {"clouds": without_layout(direct.clouds)}
        near = (search := pairs.surroundings.search).near
        meets_itself = search.are_same and near.exclusion == "none"
        if meets_itself and self._kind.is_linear and pairs.interaction.drops_self:
            # Or each block that has its own targets would run again with care.
            near = search.leaving_out("same")
        return NearSumSpec(**fields, near=near)

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        return sum_plan(self._sum_spec(pairs, strengths), pairs.surroundings.search)

    def _own_keywords(
        self, values: dict[str, Any], parameters: Mapping[Any, Any] | None
    ) -> dict[str, Any]:
        return take_own(values, parameters, self._names)

    def _inherited(self) -> dict[str, Any]:
        return super()._inherited() | self._surroundings()

    def _like(self, kernels: Sequence[Kernel], **changes: Any) -> NearField:
        return NearField(kernels if kernels[1:] else kernels[0], **self._inherited() | changes)

    def _swapped(self, targets: ArrayLike, sources: ArrayLike, keywords: dict[str, Any]) -> Product:
        keywords = dict(keywords)
        own = self._own_keywords(keywords, keywords["parameters"])
        parameters = {name: keywords.pop(name) for name in self._names if name in keywords}
        keywords["parameters"] = {**(keywords["parameters"] or {}), **parameters}
        keywords, excludes = swapped(keywords | own, self._exclude_self)
        transposed = self._summing([self._kernels[0]._swapped(transpose=True)], excludes)
        return transposed._product(transposed.bind(sources, targets, **keywords))

    def _check_independently(
        self, spec: KernelSpec, arguments: verify.KernelArguments, run: verify.Runner
    ) -> None:
        if isinstance(spec, NearSumSpec):
            fields = spec.real_dtype, spec.interaction, spec.strengths, "none", spec.reduction
            super()._check_independently(SumSpec(*fields, clouds=spec.clouds), arguments, run)

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        points, keywords = super()._example_of(n_targets, n_sources)
        dim = self._interaction.dim
        side = (self._cutoff or 1) * (n_sources / 12) ** (1 / min(dim, 3))
        if self._cutoff is None:
            keywords[CUTOFFS[0]] = np.linspace(0.5, 1.5, n_targets)
        if self._cell is None and any(self._periodic or ()):
            keywords[CELL] = side * np.eye(dim)
        elif arrays.is_torch(self._cell) or np.ndim(self._cell) > 2:
            with arrays.without_gradients():
                keywords[CELL] = to_host(self._cell, CELL).reshape(-1, dim, dim)[0]
        return tuple(side * array for array in points), keywords


def listing_within(targets: np.ndarray, sources: np.ndarray, cutoffs: np.ndarray) -> Plan:
    """The plan of `pairs` with a cutoff for each source, for another plan to run as a step."""
    near = NearField(Kernel("1", sources.shape[1]))
    _, pairs = near._listed("pairs", targets, sources, {CUTOFFS[1]: cutoffs}, None)
    return listing.pairs_plan(pairs.surroundings.search).after(near._geometry(pairs))


def _flags(periodic: Any, dim: int) -> tuple[bool, ...]:
    flags = np.array(periodic.tolist() if arrays.is_array(periodic) else periodic, object)
    if flags.shape not in ((), (dim,)) or not all(flag in (0, 1) for flag in flags.flat):
        raise InputError(f"periodic must be True, False or {dim} of those, not {periodic!r}")
    return tuple(map(bool, np.broadcast_to(flags, dim)))


def _periods(period: Any, dim: int) -> list[float | None]:
    """None for an open axis."""
    if arrays.has_derivatives([period]):
        raise InputError("period has no gradient; pass cell=torch.diag(sides) in its place")
    rank = np.ndim(np.array(period, object))
    if rank > 1 or len(lengths := list(period) if rank else [period] * dim) != dim:
        raise InputError(
            f"period must be one length or {dim}, one for each axis, not {period!r}; "
            "cell= takes lattice vectors"
        )
    numbers = [math.inf if length is None else as_number(length, "period") for length in lengths]
    if any(isinstance(number, complex) or not number > 0 for number in numbers):
        raise InputError(f"period must be a positive number, not {period!r}")
    return [None if number == math.inf else number.real for number in numbers]
