"""How singular the kernels are where a target meets a source."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import mpmath
import sympy as sp

from kernelgen.errors import FormulaError
from kernelgen.ir.parameters import code_name
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.checks.exact_pairs import ExactPair
from kernelgen.particles.fmm.separation import in_gaps
from kernelgen.particles.kernels import symbols
from kernelgen.symbolic.formula import substitute
from kernelgen.symbolic.notation import Lookup
from kernelgen.symbolic.special import functions as special

_KINKS = (
    *(sp.Abs, sp.sign, sp.Max, sp.Min, sp.Heaviside, sp.floor, sp.ceiling, sp.atan2, sp.arg),
    *(special.Mod, special.rint, sp.core.relational.Relational),
)
#: The kernels are compared at these shares of the boundary's extent.
_NEAR, _NEARER = 1e-20, 1e-40
_DIGITS = 200


def check_smooth(interaction: Interaction) -> None:
    """Gauss rules converge slowly across a kink, and nothing tells where on a panel it lies."""
    moving = {symbols.R, *symbols.data_symbols(interaction.source_data)}
    moving |= {*symbols.axes("d", interaction.dim), *symbols.axes("y", interaction.dim)}
    for entry in in_gaps(interaction).entries:
        for part in sp.ordered(entry.atoms(*_KINKS, Lookup)):
            if part.free_symbols & moving:
                raise FormulaError(
                    f"the kernel has a kink or a jump at {part}, and a layer potential to a "
                    "tolerance needs one that is smooth wherever r > 0"
                )


@lru_cache(maxsize=64)
def power_at_zero(
    interaction: Interaction,
    parameters: tuple[tuple[str, float], ...],
    place: tuple[float, ...],
    extent: float,
) -> float:
    """The greatest a with which an entry grows as r^-a at this place. A logarithm adds 0.015."""
    values = _values(interaction, dict(parameters))
    with mpmath.workdps(_DIGITS):
        targets = [
            [y + mpmath.mpf(share * extent) * mpmath.sqrt(k + 2) for k, y in enumerate(place)]
            for share in (_NEAR, _NEARER)
        ]
    near, nearer = (ExactPair(target, place, values, digits=_DIGITS) for target in targets)
    powers = [-math.inf]
    for entry in set(interaction.entries):
        entry = substitute(entry, dict.fromkeys(entry.atoms(Lookup), sp.S.One))
        a, b = (abs(pair.evaluation(entry).value) for pair in (near, nearer))
        if not (a == a and b == b):
            # The treatment of the strongest singularity that is allowed serves a weaker one too.
            powers.append(interaction.dim)
        elif a and b:
            powers.append(float(mpmath.log(b / a)) / math.log(_NEAR / _NEARER))
    return round(max(0, *powers), 2)


def _values(interaction: Interaction, scalars: Mapping[str, float]) -> dict[sp.Symbol, complex]:
    """The parameters, and per-point data that favour no direction."""
    data = symbols.data_symbols(interaction.source_data + interaction.target_data)
    values: dict[sp.Symbol, complex] = {s: 0.6 + 0.3 * math.sin(k + 1) for k, s in enumerate(data)}
    for k, name in enumerate(interaction.parameters):
        stem = code_name("p", k, name)
        is_real = stem in scalars
        values[sp.Symbol(name)] = (
            scalars[stem] if is_real else complex(scalars[f"{stem}_re"], scalars[f"{stem}_im"])
        )
    return values
