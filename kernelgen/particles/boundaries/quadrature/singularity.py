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
_SHARES = 1e-20, 1e-40
_DIGITS = 200


def check_smooth(interaction: Interaction) -> None:
    """Gauss rules converge slowly across a kink, and nothing tells where on a panel it lies."""
    gaps = {symbols.R, *symbols.axes("d", interaction.dim)}
    moving = {*gaps, *symbols.axes("y", interaction.dim)}
    moving |= {*symbols.data_symbols(interaction.source_data)}
    for entry in in_gaps(interaction).entries:
        for part in sp.ordered(entry.atoms(*_KINKS, Lookup)):
            if part.free_symbols & moving:
                raise FormulaError(
                    f"the kernel has a kink or a jump at {part}, and a layer potential to a "
                    "tolerance needs one that is smooth wherever r > 0"
                )
        for power in sp.ordered(entry.atoms(sp.Pow)):
            varying = {s.name for s in power.exp.free_symbols} - {*interaction.parameters}
            if varying and power.base.free_symbols & gaps:
                raise FormulaError(
                    f"the exponent in {power} varies from point to point, and a layer potential to "
                    "a tolerance needs one kind of singularity"
                )


@lru_cache(maxsize=64)
def is_radial(interaction: Interaction) -> bool:
    """Whether only powers and functions of r can be singular. A periodic kernel has others."""
    d, x, y = ({*symbols.axes(letter, interaction.dim)} for letter in "dxy")
    parts = {p for entry in in_gaps(interaction).entries for p in entry.atoms(sp.Function, sp.Pow)}
    names = (p.free_symbols for p in parts if not (p.is_Pow and p.exp.is_Integer and p.exp > 0))
    return not any(each & d or (each & x and each & y) for each in names)


@lru_cache(maxsize=64)
def power_at_zero(
    interaction: Interaction,
    parameters: tuple[tuple[str, float], ...],
    places: tuple[tuple[float, ...], ...],
    extent: float,
) -> float:
    """The greatest a with which an entry grows as r^-a at these places. A logarithm adds 0.015."""
    values, entries = _values(interaction, dict(parameters)), {*in_gaps(interaction).entries}
    pairs = [
        [ExactPair(_beside(y, share * extent), y, values, digits=_DIGITS) for share in _SHARES]
        for y in places
    ]
    powers = [0.0]
    for entry in map(_in_every_case, entries):
        moves = entry.has(*(s for letter in "xy" for s in symbols.axes(letter, interaction.dim)))
        sizes = [
            [abs(p.evaluation(entry).value) for p in both] for both in pairs[: None if moves else 1]
        ]
        known = [(a, b) for a, b in sizes if a == a and b == b]
        powers += [float(mpmath.log(b / a, _SHARES[0] / _SHARES[1])) for a, b in known if a and b]
        # The treatment of the strongest singularity that is allowed serves a weaker one too.
        powers += [interaction.dim] * (not known)
    return round(max(powers), 2)


def _beside(place: tuple[float, ...], distance: float) -> list[mpmath.mpf]:
    with mpmath.workdps(_DIGITS):
        return [y + mpmath.mpf(distance) * mpmath.sqrt(k + 2) for k, y in enumerate(place)]


def _in_every_case(entry: sp.Expr) -> sp.Expr:
    """Without the target's switches, which could hide a singularity at the places tried."""
    entry = entry.replace(
        sp.Piecewise, lambda *cases: sum(c.expr / sp.sqrt(k + 2) for k, c in enumerate(cases))
    )
    switches = sp.ordered(part for part in entry.atoms(*_KINKS, Lookup) if part.free_symbols)
    return substitute(entry, {part: 1 / sp.sqrt(k + 2) for k, part in enumerate(switches)})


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
