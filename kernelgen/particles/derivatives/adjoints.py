"""The kernels of a sum's backward pass, derived from its formula.

With cotangents g, the sum over all pairs of F = g . G q is the loss to first order. So each
gradient is a sum of a derivative of F: over the sources for what belongs to a target, and over
the targets for what belongs to a source.
"""

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from kernelgen.particles.builders.pairs import Interaction
from kernelgen.particles.kernels import coincidence
from kernelgen.particles.kernels.kernel import Entries, Kernel
from kernelgen.particles.kernels.symbols import R, components


@dataclass(frozen=True)
class Names:
    """Names for the backward pass's own data, which no name of the forward pass has."""

    cotangents: str
    strengths: str
    results: str
    excluded: str
    index: str

    @staticmethod
    def beside(interaction: Interaction) -> "Names":
        taken = [*interaction.parameters, *dict(interaction.source_data + interaction.target_data)]
        mark = "'" * (1 + max((name.count("'") for name in taken), default=0))
        return Names(*(stem + mark for stem in ("g", "q", "u", "e", "j")))


@lru_cache(maxsize=128)
def adjoint_kernel(
    interaction: Interaction,
    entries: Entries,
    sides: int,
    reduction: str,
    is_listed: bool,
    directions: tuple[tuple[str, bool], ...],
) -> Kernel:
    """A column with the derivative of F by each name in `directions`, or by its imaginary part."""
    names, dim = Names.beside(interaction), interaction.dim
    height, width = len(entries) * sides, len(entries[0]) * sides
    g, u = (components(name, height) for name in (names.cotangents, names.results))
    q = components(names.strengths, width)
    data = {
        "source_data": dict(interaction.source_data) | {names.strengths: width},
        "target_data": dict(interaction.target_data) | {names.cotangents: height},
    }
    if reduction == "logsumexp":
        data["target_data"][names.results] = height
    if is_listed:
        data["target_data"][names.excluded] = data["source_data"][names.index] = 1

    # A pair that the forward pass dropped stays dropped, even where the derivative is finite.
    parts = {True: sp.S.Zero, False: sp.S.Zero}
    for a, row in enumerate(entries):
        for b, entry in enumerate(row):
            drops = coincidence.value_at_zero(entry, dim) is None
            for i, j in ((a * sides + k, b * sides + k) for k in range(sides)):
                parts[drops] += (
                    g[i] * q[j] * (entry if reduction == "sum" else sp.exp(entry - u[i]))
                )

    def along(name: str, imaginary: bool) -> sp.Expr:
        singular, regular = (
            Kernel(parts[drops], dim, **data)
            ._along({sp.Symbol(name): sp.I if imaginary else sp.S.One})
            .expression
            for drops in (True, False)
        )
        total = regular + sp.Piecewise((singular, R**2 > 0), (0, True))
        is_excluded = sp.Eq(*sp.symbols([names.excluded, names.index]))
        return sp.Piecewise((0, is_excluded), (total, True)) if is_listed else total

    return Kernel([along(*direction) for direction in directions], dim, **data)
