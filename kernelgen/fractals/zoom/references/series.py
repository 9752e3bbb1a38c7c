"""The further terms of a holomorphic formula's skip.

With u = delta / 2^radius, and w the shift over the largest one in the view, the skip is

    A delta (1 + u P(u) + w Q(u)) + B shift (1 + e w).

Its terms are the coefficients of P, those of Q, and e. While the first of P is below the sixth root
of the tolerance, and the first of Q below the square root, what is left out is below the tolerance.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kernelgen.fractals.zoom.formulas.difference import Difference

#: The highest power of delta.
ORDER = 6
_IN_P, _IN_Q = ORDER - 1, ORDER // 2
#: The power of u in each term.
POWERS = (*range(1, ORDER), *range(_IN_Q), 0)

#: Coefficients from the constant one on. Each is a number, an array or a value on a tape.
Polynomial: TypeAlias = list[Any]


def count_for(difference: Difference) -> int:
    return len(POWERS) if difference.is_holomorphic else 0


def parts(terms: Sequence[Any]) -> tuple[Polynomial, Polynomial, Any]:
    """P, Q and e."""
    return [*terms[:_IN_P]], [*terms[_IN_P:-1]], terms[-1]


def sizes(terms: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """How far the skip is from linear in delta, and in the shift."""
    p, q, _ = parts(terms)
    return np.max([abs(each) ** (1 / k) for k, each in enumerate(p, 1)], axis=0), abs(q[0])


def _times(a: Polynomial, b: Polynomial, length: int) -> Polynomial:
    def coefficient(n: int) -> Any:
        first, *others = (a[k] * b[n - k] for k in range(n + 1) if k < len(a) and n - k < len(b))
        return sum(others, first)

    return list(map(coefficient, range(length)))


def _plus(a: Polynomial, b: Polynomial) -> Polynomial:
    return [x + y for x, y in zip(a, b, strict=True)]


def _at(outer: Polynomial, inner: Polynomial) -> Polynomial:
    """outer(u inner(u)), to the degree of `outer`."""
    result: Polynomial = []
    for coefficient in reversed(outer):
        result = [coefficient, *_times(inner, result, len(result))]
    return result


def composed(
    first: Sequence[np.ndarray],
    second: Sequence[np.ndarray],
    by_u: np.ndarray,
    by_w: np.ndarray,
    first_share: np.ndarray,
    second_share: np.ndarray,
) -> list[np.ndarray]:
    """The terms of one skip after another.

    To first order the second one's u is by_u u + by_w w. The shares are each one's in B.
    """
    (p1, q1, e1), (p2, q2, e2) = parts(first), parts(second)
    growth = [1, *p1]
    # With no shift, the second one's u is u inner(u).
    inner = [by_u * each for each in growth[:-1]]
    p = _plus(p1, _times(_times(growth, inner, _IN_P), _at(p2, inner), _IN_P))
    # The slope of t (1 + t P2(t)) is 1 + t bend(t).
    bend = _at([(k + 2) * each for k, each in enumerate(p2[:_IN_Q])], inner)
    slope = [1, *_times(inner, bend, _IN_Q - 1)]
    mixed = _plus([by_w * each for each in bend], _at(q2, inner))
    q = _plus(_times(growth, mixed, _IN_Q), _times(slope, q1, _IN_Q))
    return [*p, *q, first_share * (e1 + by_w * p2[0] + q2[0]) + second_share * e2]
