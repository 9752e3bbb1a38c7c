"""A pair's value through a Taylor expansion about the target's centre, as QBX wants it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

import sympy as sp

from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import R_SQUARED, PairWriter, Row
from kernelgen.particles.kernels import coincidence
from kernelgen.particles.kernels.symbols import axes
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.series.algebra import Series, SeriesAlgebra
from kernelgen.symbolic.series.taylor import Taylor
from kernelgen.transforms import roles

#: A source closer to a centre than this share of the target's distance is too close.
CLOSEST = 0.9

_RADIUS_SQUARED = sp.Symbol("radius_squared", nonnegative=True)


def intrusion(pairs: PairWriter) -> Value:
    """1 if the measured pair's source is too close to the centre, else 0."""
    return pairs.values[R_SQUARED].select("<", CLOSEST**2 * pairs.values[_RADIUS_SQUARED], 1, 0)


@lru_cache(maxsize=256)
def may_diverge(interaction: Interaction) -> bool:
    """Whether there is a series of a kernel that is not analytic where the points meet."""
    return bool(interaction.order) and any(
        coincidence.is_rough(e, interaction.dim) for e in interaction.entries
    )


class ExpansionWriter(PairWriter):
    """Here x is the centre c, and the target lies at c + t h for t = 1."""

    def __init__(
        self,
        writer: KernelWriter,
        interaction: Interaction,
        n_targets: Expression,
        n_sources: Expression,
    ) -> None:
        super().__init__(writer, interaction, n_targets, n_sources)
        self._centers = writer.input("centers", (n_targets, self.dim))

    def load_target(self, index: Expression) -> None:
        super().load_target(index)
        centers = [self.writer.fetch(f"c{k}", self._centers, index, k) for k in range(self.dim)]
        self._step = [
            h.named(f"h{k}") for k, h in enumerate(map(Value.__sub__, self.vector("x"), centers))
        ]
        self.values |= zip(axes("x", self.dim), centers, strict=True)
        self.values[_RADIUS_SQUARED] = _dot(self._step, self._step).named("h_squared")

    def _distance(self) -> sp.Expr:
        return sp.sqrt(R_SQUARED)

    def conditioned(self, entry: sp.Expr) -> sp.Expr:
        # No source comes near a centre.
        return entry

    def terms(self, rows: Sequence[Row]) -> list[tuple[Value, Value]]:
        scales, rests = zip(*map(self.factored, rows), strict=True)
        scale_values = lower(self.writer, scales, self.values)
        if not self.interaction.order:
            return list(zip(scale_values, lower(self.writer, rests, self.values), strict=True))

        moving = {
            symbol: Series.polynomial(self.values[symbol], step)
            for letter in "xd"
            for symbol, step in zip(axes(letter, self.dim), self._step, strict=True)
        }
        squared = moving[R_SQUARED] = Series.polynomial(
            self.values[R_SQUARED],
            _dot(
                [(2 * h).named(f"two_h{k}") for k, h in enumerate(self._step)], self.vector("d")
            ).named("two_h_dot_d"),
            self.values[_RADIUS_SQUARED],
        )
        algebra = SeriesAlgebra(self.writer, self.interaction.order, roles.Unrolled())
        if any(
            not p.exp.is_Integer
            for rest in rests
            for p in rest.atoms(sp.Pow)
            if p.base == R_SQUARED
        ):
            algebra.inverses[squared] = squared.first.call("rsqrt") ** 2
        taylor = Taylor(algebra, self.values, moving, R_SQUARED)
        return [
            (scale, taylor.sum_at_one(rest).named("term"))
            for scale, rest in zip(scale_values, rests, strict=True)
        ]


def _dot(a: Iterable[Value], b: Iterable[Value]) -> Value:
    return reduce(Value.__add__, map(Value.__mul__, a, b))
