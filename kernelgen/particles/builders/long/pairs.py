"""Evaluate a pair whose sums over components an earlier kernel has left in memory."""

from collections.abc import Iterable
from functools import lru_cache

import sympy as sp

from kernelgen.particles.builders.clouds import CloudWriter
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.long import limits
from kernelgen.particles.builders.pairs import R_SQUARED, PairWriter
from kernelgen.particles.kernels import coincidence
from kernelgen.particles.kernels.long_vectors import outermost, sums_in
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT, R, running
from kernelgen.symbolic.formula import is_complex, substitute
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.notation import ComponentSum, LongColumn


def _squared_distance(dim: int) -> sp.Expr:
    return ComponentSum(running("d") ** 2, dim)


@lru_cache(maxsize=256)
def sums_read(interaction: Interaction) -> dict[str, sp.Expr]:
    """The sums over components that a kernel on pairs takes, by its names for their arrays."""
    dim, entries = interaction.dim, interaction.entries
    entries = [entry.args[0] if isinstance(entry, LongColumn) else entry for entry in entries]
    sums = [*sp.ordered(sums_in(entries))]
    if dim > LONGEST_WRITTEN_OUT and any(
        R in outermost(entry, sp.Symbol)
        or coincidence.may_be_singular(limits.modelled(entry, dim), limits.model_dim(dim))
        for entry in entries
    ):
        sums.append(_squared_distance(dim))
    return {f"component_sums{k}": each for k, each in enumerate(sums)}


class LongPairWriter(PairWriter):
    writer: CloudWriter

    def __init__(self, writer: CloudWriter, interaction: Interaction) -> None:
        super().__init__(writer, interaction, *writer.counts.values())
        self._has_long_points = self.dim > LONGEST_WRITTEN_OUT
        self._sums = {
            each: writer.pair_block(name, is_complex(each, interaction.complex_symbols))
            for name, each in sums_read(interaction).items()
        }
        models = {s: limits.model_of(part, self.dim) for part, s in self.stand_ins.items()}
        self._models = {symbol: model for symbol, model in models.items() if model is not None}
        self._hiding = {
            s for p, s in self.stand_ins.items() if limits.hides_singularity(p, self.dim)
        }

    def _loaded_parts(self) -> list[sp.Expr]:
        entries = self.interaction.entries
        return [*sp.ordered({part for e in entries for part in limits.loaded_parts(e, self.dim)})]

    def measure(self, gaps: Iterable[Value] | None = None) -> Value:
        writer, values = self.writer, self.values
        for each, array in self._sums.items():
            symbol, name = (
                (self.stand_ins[each], "dot") if each in self.stand_ins else (R_SQUARED, "r2")
            )
            values[symbol] = writer.fetch(name, array, *writer.in_block(*writer.pair_axes))
        if not self._has_long_points:
            return super().measure()
        self._look_up()
        for part, symbol in self.stand_ins.items():
            if part.is_Symbol:
                x, y = (values.get(sp.Symbol(letter + part.name[1:])) for letter in "xy")
                values[symbol] = x - y if part.name[0] == "d" and x and y else values[part]
        # Where it was not summed, nothing needs it.
        return values.setdefault(R_SQUARED, Value(writer, 1.0))

    @property
    def _gaps(self) -> tuple[sp.Symbol, ...]:
        return () if self._has_long_points else super()._gaps

    def _near_zero(self, entry: sp.Expr) -> tuple[sp.Expr, int]:
        return substitute(entry, self._models), limits.model_dim(self.dim)

    def _without_false_limit(self, entry: sp.Expr) -> sp.Expr:
        model, dim = self._near_zero(entry)
        is_hidden = entry.has(*self._hiding) and coincidence.value_at_zero(model, dim) is None
        if is_hidden or coincidence.without_false_limit(model, dim) != model:
            return sp.Piecewise((entry, R**2 > 0))
        return entry

    def _apart(self) -> Value:
        return self.values[R_SQUARED] if self._has_long_points else super()._apart()
