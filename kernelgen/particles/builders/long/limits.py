"""A model of a formula on long vectors in few dimensions, to find its limit where points meet."""

import random
from functools import lru_cache

import sympy as sp

from kernelgen.particles.kernels import coincidence
from kernelgen.particles.kernels.long_vectors import (
    component_sum,
    fixed_parts,
    linear_terms,
    outermost,
    with_running,
)
from kernelgen.particles.kernels.symbols import (
    COMPONENT,
    LONGEST_WRITTEN_OUT,
    R,
    is_geometric,
    is_running,
    running,
)
from kernelgen.symbolic.formula import substitute
from kernelgen.symbolic.notation import ComponentSum, LongColumn, Lookup

_MODEL_DIM = 2


def model_dim(dim: int) -> int:
    return dim if dim <= LONGEST_WRITTEN_OUT else _MODEL_DIM


def loaded_parts(entry: sp.Expr, dim: int) -> list[sp.Expr]:
    """The parts that a kernel on pairs reads from memory: with long points, coordinates too."""
    found = outermost(entry, ComponentSum, Lookup, *[sp.Symbol] * (dim > LONGEST_WRITTEN_OUT))
    return [part for part in found if not part.is_Symbol or (part != R and is_geometric(part.name))]


@lru_cache(maxsize=1024)
def model_of(part: sp.Expr, dim: int) -> sp.Expr | None:
    """What stands for a loaded part that is zero or undefined where the points meet.

    It has two typical components. Any other part keeps its value there, and has no model.
    """
    if part.is_Symbol:
        return (
            _typical(part, 0) * sp.Symbol("d0") + sp.Symbol("d1") if part.name[0] == "d" else None
        )
    if isinstance(part, Lookup):
        return None
    total = sp.Add(*(modelled(part.args[0], dim, place) for place in range(_MODEL_DIM)))
    return total if coincidence.value_at_zero(total, model_dim(dim)) in (0, None) else None


def modelled(entry: sp.Expr, dim: int, place: int = 0) -> sp.Expr:
    """The whole entry as a formula in `model_dim` dimensions, at one running component."""
    parts = {part: model_of(part, dim) for part in loaded_parts(entry, dim)}
    known = {p: sp.Symbol(f"value of {p}") if m is None else m for p, m in parts.items()}
    known |= {s: _typical(s, place) for s in entry.free_symbols if is_running(s)}
    if dim > LONGEST_WRITTEN_OUT:
        x, d = _typical(running("x"), place), sp.Symbol(f"d{place}")
        known |= {running("x"): x, running("y"): x - d, running("d"): d}
    return with_running(entry, known | {COMPONENT: sp.Symbol("running component")})


def with_limits(entry: sp.Expr, dim: int) -> sp.Expr:
    """With its own case for r = 0 in each sum or column whose term only tends to a value there."""

    def guarded(whole: sp.Expr) -> sp.Expr:
        term, length = with_limits(whole.args[0], dim), int(whole.args[1])
        limit = _limit_of_term(term, dim)
        if isinstance(whole, LongColumn):
            is_plain = limit == 0 and all(part.is_polynomial() for part in linear_terms(term))
            cases = (
                term if limit is None or is_plain else sp.Piecewise((term, R**2 > 0), (limit, True))
            )
            return LongColumn(cases, length)
        total = ComponentSum(term, length)
        return (
            total
            if limit is None
            else sp.Piecewise((total, R**2 > 0), (component_sum(limit, length), True))
        )

    return with_running(
        entry, {each: guarded(each) for each in outermost(entry, ComponentSum, LongColumn)}
    )


def _limit_of_term(term: sp.Expr, dim: int) -> sp.Expr | None:
    """None if the term has a value where the points meet, or no limit."""
    parts = {part: model_of(part, dim) for part in loaded_parts(term, dim)}
    names = {part: sp.Symbol(f"value of {part}") for part, model in parts.items() if model is None}
    known = {part: model for part, model in parts.items() if model is not None} | names
    if dim > LONGEST_WRITTEN_OUT:
        known |= {running("d"): sp.Symbol("d0"), running("y"): running("x") - sp.Symbol("d0")}
    model = with_running(term, known)
    if not coincidence.is_open_at_zero(model, model_dim(dim)):
        return None
    limit = coincidence.value_at_zero(model, model_dim(dim))
    return None if limit is None else substitute(limit, {s: part for part, s in names.items()})


def has_no_limit(entry: sp.Expr, dim: int) -> bool:
    return coincidence.value_at_zero(modelled(entry, dim), model_dim(dim)) is None


def counts_every_pair(entry: sp.Expr, dim: int) -> bool:
    """Whether no pair can be dropped, or masked by an infinite exponent."""
    return not (
        entry.has(-sp.oo, sp.oo)
        or coincidence.may_be_singular(modelled(entry, dim), model_dim(dim))
    )


def hides_singularity(entry: sp.Expr, dim: int) -> bool:
    """Whether a sum over components has taken zero for a value that has no limit."""
    inner = (part for each in entry.atoms(ComponentSum) for part in fixed_parts(each.args[0]))
    return any(has_no_limit(part, dim) for part in inner if part.has(R, ComponentSum))


def _typical(symbol: sp.Symbol, place: int) -> sp.Rational:
    return sp.Rational(random.Random(f"{symbol} {place}").randrange(50, 150), 101)
