"""Switch to a series where the leading terms of a sum cancel.

    2 exp(-r^2) / (sqrt(pi) r) - erf(r) / r^2   ->   -0.752 r (1 - 0.6 r^2 + ...)   for r < 1

The quotient rule makes such sums from any removable singularity. The places that are looked at
are r = 0, the zeros of denominators and of functions' arguments, and r = infinity.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np
import sympy as sp

from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.formula import is_complex, substitute, with_fractions
from kernelgen.symbolic.series.laurent import (
    Expansion,
    Key,
    Laurent,
    Monomial,
    NoSeries,
    Number,
    Scale,
    as_expression,
    as_number,
    mp,
    times,
)
from kernelgen.symbolic.special import near_one

_T = sp.Symbol("small quantity")
_MAY_CANCEL = (sp.Add, sp.log, sp.re, sp.im)
_MOST_PLACES = 8
_MOST_POLYNOMIALS = 24
#: Powers of t that tell whether a sum cancels, and that make its series.
_GLANCE, _DEPTH = Fraction(6), 40
#: How far a series may reach, as a share of the radius at which an argument is 1.
_REACHES = (2, 1.5, 1, 0.75, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05)
#: How much larger than their sum the terms of the series may be.
_LARGEST_SPREAD = 12


@dataclass(frozen=True)
class _Place:
    """Where `small` is near zero."""

    small: sp.Expr
    #: The symbols that are in proportion to `small` or its inverse, with that power.
    powers: tuple[tuple[sp.Symbol, int], ...]
    #: The one of them that is `small` or its inverse itself.
    leader: sp.Symbol
    is_positive: bool

    @property
    def moving(self) -> dict[sp.Symbol, Laurent]:
        """Each of the others is its own atom, which stands for its ratio to the leader."""
        return {
            symbol: Laurent.term(
                mp.one, Fraction(power), Monomial({(symbol, Fraction(1))} - {(self.leader, 1)})
            )
            for symbol, power in self.powers
        }

    def marked(self, node: sp.Expr) -> sp.Expr:
        """With the leader in the place of a small sum, which sympy may have multiplied out."""
        if self.leader != _T:
            return node
        multiples = {
            each: sp.factor_terms(each) / sp.factor_terms(self.small) for each in node.atoms(sp.Add)
        }
        negated = {
            each: -sp.factor_terms(each) / sp.factor_terms(-self.small) for each in multiples
        }
        return substitute(
            node,
            {
                each: ratio * _T
                for each, ratio in (*multiples.items(), *negated.items())
                if not ratio.has(sp.Add)
            },
        )

    def expression(self, power: Fraction, monomial: Monomial) -> sp.Expr:
        ratios = dict(self.powers)
        power -= sum(exponent * ratios.get(atom, 0) for atom, exponent in monomial)
        return substitute(as_expression(monomial), {_T: self.small}) * self.small ** sp.Rational(
            power
        )


@lru_cache(maxsize=1024)
def with_series(
    expression: sp.Expr,
    real_dtype: np.dtype,
    distance: sp.Symbol,
    gaps: tuple[sp.Symbol, ...],
    complex_names: frozenset[str],
) -> sp.Expr:
    """The same function, in a form that keeps its digits. `distance` is the norm of `gaps`."""

    def conditioned(node: sp.Expr) -> sp.Expr:
        return with_series(node, real_dtype, distance, gaps, complex_names)

    @cache
    def with_exact_forms(node: sp.Basic) -> sp.Basic:
        """expm1 and log1p need no series, and are cheaper than one."""
        if not node.has(sp.exp, sp.log) or isinstance(node, sp.Rel):
            return node
        excess = near_one.excess_over_one(node.args[0]) if isinstance(node, sp.log) else None
        if excess is None:
            parts = {each: with_exact_forms(each) for each in node.args}
            return near_one.with_expm1(substitute(node, parts))
        # The sum itself may cancel, as in log(1 - cos(r)).
        whole = conditioned(node.args[0])
        if near_one.excess_over_one(whole) is None:
            return near_one.log_of_sum(conditioned(excess), whole)
        return near_one.log_of_sum(with_exact_forms(excess), None)

    result = with_exact_forms(expression)
    for place in itertools.islice(_places(expression, distance, gaps), _MOST_PLACES):
        names = complex_names | ({_T.name} if is_complex(place.small, complex_names) else set())
        result = _Rewriter(place, float(np.finfo(real_dtype).eps), names).rewritten(result)
    return result


def _places(
    expression: sp.Expr, distance: sp.Symbol, gaps: Sequence[sp.Symbol]
) -> Iterator[_Place]:
    # Only these have a series that does not end.
    inner = [
        node.args[-1] for node in expression.atoms(sp.Function) if node.args[-1].is_commutative
    ]
    inner = [node for node in inner if isinstance(node, sp.Expr)]
    powers = [n for n in expression.atoms(sp.Pow) if not (n.exp.is_Integer and n.exp > 0)]
    inner += [
        node.exp if node.base.is_number else node.base for node in powers if not node.base.is_Symbol
    ]
    if not inner or not expression.has(sp.Add):
        return
    if any(node.has(distance) for node in inner):
        for power in (1, -1):
            lengths = tuple((symbol, power) for symbol in (distance, *gaps))
            yield _Place(distance**power, lengths, distance, is_positive=True)
    factors = {factor for node in inner for factor in _vanishing_factors(node)} - {distance}
    poles = {f for node in powers if node.exp.is_negative for f in _vanishing_factors(node.base)}
    for small in sorted(factors, key=lambda f: (f not in poles, sp.default_sort_key(f))):
        leader = small if small.is_Symbol else _T
        yield _Place(small, ((leader, 1),), leader, is_positive=False)


def _vanishing_factors(node: sp.Expr) -> list[sp.Expr]:
    bases = (factor.as_base_exp()[0] for factor in sp.Mul.make_args(node))
    return [base for base in bases if base.is_Symbol or (base.is_Add and not base.has(sp.Function))]


class _Rewriter:
    def __init__(self, place: _Place, eps: float, complex_names: Set[str]) -> None:
        self._place, self._eps, self._complex_names = place, eps, complex_names
        self._done: dict[sp.Basic, sp.Basic] = {}

    def rewritten(self, node: sp.Basic) -> sp.Basic:
        """The outermost sums that cancel, each with its series."""
        if node not in self._done:
            try:
                result = self._switch(node) if isinstance(node, _MAY_CANCEL) else None
            except NoSeries:
                result = None
            if result is None:
                is_leaf = isinstance(node, vocabulary.Polynomial | vocabulary.Switch | sp.Rel)
                parts = {} if is_leaf else {each: self.rewritten(each) for each in node.args}
                result = substitute(node, parts)
            self._done[node] = result
        return self._done[node]

    def _expansion(self, depth: Fraction, only: Scale | None = None) -> Expansion:
        place = self._place
        direction = [symbol for symbol, _ in place.powers if symbol != place.leader]
        names = self._complex_names
        return Expansion(place.moving, place.is_positive, names, depth, only, direction)

    def _switch(self, node: sp.Expr) -> sp.Expr | None:
        if node.free_symbols.isdisjoint(self._place.small.free_symbols) or node.has(sp.oo, -sp.oo):
            return None
        marked, glance = self._place.marked(with_fractions(node)), self._expansion(_GLANCE)
        lost = _orders_lost(marked, glance)
        if not (lost > 0 and glance.radii):
            return None
        # Functions of another scale would only shorten the series' reach, and multiply its terms.
        scales = sorted(glance.radii, key=lambda scale: sp.default_sort_key(as_expression(scale)))
        enough = (s for s in scales if _orders_lost(marked, self._expansion(_GLANCE, s)) >= lost)
        only = next(enough, None) if scales[1:] else None
        step = max(glance.steps.values()) if only is None else glance.steps[only]
        for depth in (_DEPTH, _DEPTH // 2, _DEPTH // 4):
            try:
                expansion = self._expansion(depth * min(step, Fraction(2)), only)
                return self._as_switch(node, expansion.series(marked), expansion, lost)
            except NoSeries:
                continue
        return None

    def _as_switch(
        self, node: sp.Expr, series: Laurent, expansion: Expansion, lost: Fraction | float
    ) -> sp.Expr:
        reach, terms = _truncated(series, expansion.radii, self._eps, 2 if lost > 2 else 1)
        families = _families(terms, expansion.radii)
        sizes: list[sp.Expr] = []
        sums: dict[sp.Expr, sp.Expr] = {}
        for scale, radius in expansion.radii.items():
            own = [family for (each, _), family in families.items() if each == scale]
            gaps = [key[0] - min(family)[0] for family in own for key in family]
            step = _common_step(gaps) or Fraction(math.lcm(*(n.denominator for _, n in scale)))
            unit = (radius * reach) ** as_number(step)
            variable = self._place.expression(step, times(Monomial(), scale, step))
            variable *= _as_sympy(1 / unit)
            sizes.append(sp.Abs(variable, evaluate=False))
            for family in own:
                first = min(family)
                by_degree = {int((key[0] - first[0]) / step): terms[key] for key in family}
                coefficients = [
                    _as_sympy(by_degree.get(n, 0) * unit**n / terms[first])
                    for n in range(max(by_degree) + 1)
                ]
                polynomial = vocabulary.Polynomial(variable, *coefficients) if family[1:] else 1
                lead = _as_sympy(terms[first]) * self._place.expression(*first)
                sums[polynomial] = sums.get(polynomial, 0) + lead
        if len(sums) > _MOST_POLYNOMIALS:
            raise NoSeries
        near = sp.Add(*(polynomial * lead for polynomial, lead in sums.items()))
        size = sp.Max(*sizes, evaluate=False) if sizes[1:] else sizes[0]
        return vocabulary.Switch(size, near, node)


def _orders_lost(node: sp.Expr, expansion: Expansion) -> Fraction | float:
    """By how many powers of t a sum is smaller than its terms, or a function than its argument."""
    if not isinstance(node, _MAY_CANCEL):
        return 0
    least = min(expansion.series(term).order for term in node.args)
    return 0 if isinstance(node, sp.log) and least else expansion.series(node).order - least


def _truncated(
    series: Laurent, radii: Mapping[Scale, Number], eps: float, furthest: float
) -> tuple[float, dict[Key, Number]]:
    """The furthest reach at which the series is as good as the precision, and the terms needed."""
    if not series.terms or not radii:
        raise NoSeries
    # Sizes of t and of the atoms at which every scale is at its radius, as logarithms.
    atoms = list(sp.ordered({atom for scale in radii for atom, _ in scale}))
    equations = np.array([[1, *(dict(scale).get(a, 0) for a in atoms)] for scale in radii], float)
    wanted = np.array([float(mp.log(radius)) for radius in radii.values()])
    solution = np.linalg.lstsq(equations, wanted)[0]
    log_t = solution[0] + np.max(wanted - equations @ solution)
    log_atoms = dict(zip(atoms, solution[1:], strict=True))

    powers = np.array([power - series.order for power, _ in series.terms], float)
    logs = log_t * powers + [
        float(mp.log(abs(number))) + sum(log_atoms.get(a, 0) * float(n) for a, n in monomial)
        for (_, monomial), number in series.terms.items()
    ]
    logs -= logs[powers == 0].max()
    for reach in (reach for reach in _REACHES if reach <= furthest):
        sizes = logs + powers * math.log(reach)
        last = powers[sizes > math.log(eps / 8)].max()
        has_converged = last < 0.85 * (series.end - series.order)
        if has_converged and sizes.max() < math.log(_LARGEST_SPREAD):
            return reach, dict(itertools.compress(series.terms.items(), powers <= last))
    raise NoSeries


def _families(
    terms: Mapping[Key, Number], radii: Mapping[Scale, Number]
) -> dict[tuple[Scale, Monomial], list[Key]]:
    """Group the terms that differ by powers of one t * scale, and so make one polynomial."""
    options = {key: [(scale, times(key[1], scale, -key[0])) for scale in radii] for key in terms}
    sizes = Counter(option for each in options.values() for option in each)
    families: dict[tuple[Scale, Monomial], list[Key]] = {}
    for key, each in options.items():
        families.setdefault(max(each, key=sizes.__getitem__), []).append(key)
    return families


def _common_step(gaps: Sequence[Fraction]) -> Fraction:
    denominator = math.lcm(*(gap.denominator for gap in gaps))
    return Fraction(math.gcd(*(int(gap * denominator) for gap in gaps)), denominator)


def _as_sympy(number: Number) -> sp.Expr:
    real, imaginary = float(mp.re(number)), float(mp.im(number))
    if not math.isfinite(real + imaginary):
        raise NoSeries
    return (sp.S.One if real == 1 else sp.Float(real) if real else 0) + sp.I * sp.Float(imaginary)
