"""Batches of point clouds, and the loops and indices by which a kernel reaches each cloud."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pymbolic.primitives as p
from pytools.tag import Tag

from kernelgen.ir.plan import Size
from kernelgen.ir.spec import key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.transforms import roles
from kernelgen.transforms.device import LONGEST_AXIS

#: A ragged batch is cut into clouds with at most so many targets.
RAGGED_TARGETS = 128
#: With no more targets than this, several clouds share a thread's lanes or a group.
FEW_TARGETS = 8


@dataclass(frozen=True)
class Clouds:
    """How a call's points fall into clouds. By default they are one."""

    #: The number of batch axes.
    rank: int = 0
    #: The last of those axes that each input has, and whether it varies along them or is
    #: broadcast. Any other array has them all.
    leading: tuple[tuple[str, tuple[bool, ...]], ...] = ()
    #: A bound on the targets of one cloud, where they are few.
    most_targets: int | None = None
    #: Whether a table `clouds` has each cloud's start and end among the targets and the sources.
    is_ragged: bool = False
    #: Whether an array with a value for each pair has a row for each target, and not each source.
    by_target: bool = False

    def tuning_key(self) -> str:
        return key_of("Clouds", self.rank, self.leading, self.most_targets, self.is_ragged)

    @property
    def is_batch(self) -> bool:
        return self.rank > 0 or self.is_ragged

    @property
    def is_flat(self) -> bool:
        """Whether one parallel loop runs over the targets of all clouds."""
        return self.rank > 0 and (self.most_targets or math.inf) <= FEW_TARGETS

    @property
    def lengths(self) -> tuple[str, ...]:
        """The scalars whose product is the number of clouds."""
        return ("n_clouds",) if self.is_ragged else tuple(f"n_batch{a}" for a in range(self.rank))

    @property
    def rows(self) -> Size:
        """The clouds and their targets, as arrays between kernels hold them."""
        return *self.lengths, RAGGED_TARGETS if self.is_ragged else "n_targets"

    @property
    def pairs(self) -> Size:
        return *self.rows, "most_sources" if self.is_ragged else "n_sources"

    def axes_of(self, name: str) -> tuple[bool, ...]:
        return dict(self.leading).get(name, (True,) * self.rank)

    def with_aliases(self, aliases: Mapping[str, str]) -> Clouds:
        """For a kernel that has its own names for some arrays."""
        own = {alias: self.axes_of(name) for alias, name in aliases.items()}
        return (
            replace(self, leading=tuple((dict(self.leading) | own).items())) if self.rank else self
        )


ONE_CLOUD = Clouds()


class CloudWriter(KernelWriter):
    """Its arrays and indices are written as for one cloud, and it adds the batch axes."""

    def __init__(self, name: str, real_dtype: np.dtype, clouds: Clouds) -> None:
        super().__init__(name, real_dtype)
        self.clouds = clouds
        #: The batch axes along which each array varies, where it does.
        self._varies: dict[p.Variable, tuple[int, ...]] = {}
        self.counts = {side: self.size(f"n_{side}s") for side in ("target", "source")}
        self._n_clouds = self.size("n_clouds") if clouds.is_batch else 1
        self._lengths = [*map(self.size, clouds.lengths)] if clouds.rank > 1 else []
        if clouds.is_ragged:
            self._table = self.input("clouds", (self._n_clouds, 4), dtype=INDEX)
        self._rows = self.counts | (
            {"target": RAGGED_TARGETS, "source": self.size("most_sources")}
            if clouds.is_ragged
            else {}
        )
        #: The open loops' indices, which count from the start of the cloud.
        self.local: dict[str, Expression] = {}

    # Arrays

    def _array(
        self,
        name: str,
        shape: tuple[Expression, ...],
        is_complex: bool,
        dtype: np.dtype | None,
        is_output: bool,
    ) -> p.Variable:
        own = self.clouds.axes_of(name)
        axes = tuple(a for a, varies in enumerate(own, self.clouds.rank - len(own)) if varies)
        whole = (self._n_clouds,) * bool(axes) + shape
        array = super()._array(name, whole, is_complex, dtype, is_output)
        if axes:
            self._varies[array] = axes
        return array

    def entry(self, array: p.Variable, *index: Expression) -> Expression:
        if (axes := self._varies.get(array)) is None:
            return super().entry(array, *index)
        cloud: Expression = self.local["cloud"]
        if len(axes) < self.clouds.rank:
            place: Expression = 0
            for a in axes:
                along = _digit(cloud, self._lengths, a)
                place = place * self._lengths[a] + along if place else along
            cloud = self.load("own_cloud", place, INDEX)
        return super().entry(array, cloud, *index)

    def block(
        self, name: str, shape: tuple[Expression, ...], is_complex: bool, is_output: bool
    ) -> p.Variable:
        """An array between kernels, with this shape for each cloud."""
        return super()._array(name, (self._n_clouds, *shape), is_complex, None, is_output)

    def in_block(self, *names: str) -> tuple[Expression, ...]:
        """The place in such an array whose axes follow these loops."""
        return self.local.get("cloud", 0), *(self.local[name] for name in names)

    @property
    def pair_axes(self) -> tuple[str, str]:
        return ("target", "source") if self.clouds.by_target else ("source", "target")

    def pair_block(self, name: str, is_complex: bool, is_output: bool = False) -> p.Variable:
        return self.block(name, tuple(map(self.most, self.pair_axes)), is_complex, is_output)

    def most(self, side: str) -> Expression:
        """The most points that a cloud has on this side."""
        return self._rows[side]

    # Loops

    @contextmanager
    def parallel(
        self, *names: str, role: Tag | None = None, is_flat: bool = False, **lengths: Expression
    ) -> Iterator[list[Expression]]:
        """Parallel loops over the clouds, and inside them over "target", "source" or `lengths`.

        A length called `part` joins the loop over clouds. Where all loops are one, its length is
        the scalar `n_iterations`.
        """
        outer = {"cloud": self._n_clouds} if self.clouds.is_batch else {}
        outer |= {"part": lengths["part"]} if "part" in lengths else {}
        inner = {name: (self._rows | lengths)[name] for name in names}
        with ExitStack() as loops:
            if is_flat or self.clouds.is_flat:
                loops.enter_context(self._joined("iteration", outer | inner))
            else:
                if outer:
                    short = [roles.AtMost(LONGEST_AXIS)] * ("part" not in outer)
                    loops.enter_context(self._joined("job", outer, *short))
                for name in names:
                    loops.enter_context(self._parallel_loop(name, inner[name], role))
            yield [self._index(name) for name in names]

    @contextmanager
    def _joined(self, stem: str, lengths: dict[str, Expression], *more: Tag) -> Iterator[None]:
        is_alone = len(lengths) == 1
        ((name, length),) = lengths.items() if is_alone else [(stem, self.size(f"n_{stem}s"))]
        with self.loop(name, length, roles.Parallel(), *more) as index:
            for k, name in enumerate(lengths):
                digit = _digit(index, [*lengths.values()], k)
                self.local[name] = index if is_alone else self.load(name, digit, INDEX)
            yield

    @contextmanager
    def _parallel_loop(self, name: str, length: Expression, role: Tag | None) -> Iterator[None]:
        most = {"target": self.clouds.most_targets, "source": None}.get(name, length)
        most = most or (LONGEST_AXIS if role and name == "target" else None)
        tags = [roles.Parallel(), *[role] * bool(role), *[roles.AtMost(most or 0)] * bool(most)]
        if self.clouds.is_ragged and name in self.counts:
            # Read inside the innermost loop so far, since loopy needs its domains in one chain.
            length = self.variable(f"{name}_count", self.count(name), INDEX)
        with self.loop(name, length, *tags) as self.local[name]:
            yield

    @contextmanager
    def sources(self, *tags: Tag, of_part: Expression | None = None) -> Iterator[Expression]:
        """A loop over the cloud's sources, or over this many of them for each part.

        Flat clouds have one part, since the lanes of a vector need loops of one length.
        """
        length, first = self.count("source"), 0
        if of_part is not None and not self.clouds.is_flat:
            first = self.load("first_source", of_part * self.local["part"], INDEX)
            length = if_(length - first, "<", of_part, length - first, of_part)
        if not isinstance(length, p.Variable):
            length = self.variable("source_count", if_(length, "<", 0, 0, length), INDEX)
        with self.loop("source", length, *tags) as index:
            self.local["source"] = first + index if first != 0 else index
            yield self._index("source")

    def count(self, side: str) -> Expression:
        """The points that this cloud has on one side."""
        if not self.clouds.is_ragged:
            return self.counts[side]
        return self._bound(side, 1) - self._bound(side, 0)

    def _bound(self, side: str, end: int) -> Expression:
        return self._table[self.local["cloud"], 2 * (side == "source") + end]

    def _start(self, side: str) -> Expression:
        return self.load(f"{side}_start", self._bound(side, 0), INDEX)

    def _index(self, name: str) -> Expression:
        """As the call's own arrays count."""
        is_shifted = self.clouds.is_ragged and name in self.counts
        return self._start(name) + self.local[name] if is_shifted else self.local[name]


def _digit(number: Expression, bases: list[Expression], place: int) -> Expression:
    """One of the indices that count through `number`, the last of them fastest."""
    if later := bases[place + 1 :]:
        number = p.FloorDiv(number, reduce(lambda a, b: p.Product((a, b)), later))
    return p.Remainder(number, bases[place]) if place else number
