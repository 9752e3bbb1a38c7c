"""Halve panels until they resolve a curve's bends and corners."""

import numpy as np

from kernelgen.particles.boundaries.curves.chain import Chain, check_count, evaluate
from kernelgen.particles.boundaries.elements import Interval

#: The furthest that a panel's tangent may turn from that at its middle.
_WIDEST_TURN = np.radians(55)
#: Interpolation's own rounding comes near this.
_LEAST_TOLERANCE = 1e-13
#: The c of `graded`. The capacities of a segment and of regular polygons give 0.02 or less.
_CORNER_ERROR = 0.1
_TRIAL = 1000


def resolved(chain: Chain, order: int, tolerance: float) -> Chain:
    """Until `order` nodes interpolate the position, the unit tangent and the speed."""
    tolerance, perimeter = max(tolerance, _LEAST_TOLERANCE), chain.lengths.sum()
    if len(chain) > 8 * _TRIAL:
        # A trial on a few panels refuses a hopeless case at a fraction of the cost.
        rows = np.sort(np.random.default_rng(0).choice(len(chain), _TRIAL, replace=False))
        check_count(
            0.8 * len(_resolved(chain[rows], order, tolerance, perimeter)) / _TRIAL * len(chain)
        )
    return _resolved(chain, order, tolerance, perimeter)


def _resolved(chain: Chain, order: int, tolerance: float, perimeter: float) -> Chain:
    is_pending = np.ones(len(chain), bool)
    while is_pending.any():
        errors, turns = _roughness(chain.series[is_pending], order, perimeter)
        # The error falls as length**order at best, so a hopeless case shows early.
        check_count(np.sum((np.minimum(errors, 1) / tolerance) ** (1 / order)) / 2)
        is_pending[is_pending] = (errors > tolerance) | (turns > _WIDEST_TURN)
        is_pending &= chain.can_halve
        chain, is_pending = chain.halved(is_pending), np.repeat(is_pending, 1 + is_pending)
    return chain


def _roughness(series: np.ndarray, order: int, perimeter: float) -> tuple[np.ndarray, np.ndarray]:
    """Each panel's relative error of interpolation, and how far it turns from its middle."""
    element = Interval(order)
    probes = Interval(max(order, series.shape[1]) // 2 * 2 + 5).nodes.points
    interpolation = element.interpolation(probes).T
    abscissae = np.concatenate([element.nodes.points, probes])[:, 0]
    shifted = np.where(np.arange(series.shape[1]) > 0, series, 0)
    slopes = evaluate(shifted, abscissae, 1)
    speeds = np.maximum(abs(slopes), np.finfo(float).tiny)
    tangents = slopes / speeds
    errors = [
        abs(values[:, :order] @ interpolation - values[:, order:]).max(axis=1)
        for values in (
            evaluate(shifted, abscissae) / perimeter,
            tangents,
            speeds / speeds.max(axis=1, keepdims=True),
        )
    ]
    middles = tangents[:, order + len(probes) // 2, None]
    return np.max(errors, axis=0), abs(np.angle(tangents * middles.conj())).max(axis=1)


def graded(chain: Chain, tolerance: float, least_turn: float = 0) -> Chain:
    """Halve one part toward its corners and ends, until the last panels are too short to matter.

    Beside a corner that turns by an angle a, a density goes as r**(p - 1), where p = pi / (pi + a).
    A last panel of length h then costs the potential a relative error of c (a / pi)**2 h**(2 p).
    Each corner is graded as if it turned by `least_turn` or more.
    """
    if not chain.is_sharp.any():
        return chain
    pieces = np.cumsum(chain.is_sharp[:, 0])
    pieces[pieces == 0] = pieces[-1]
    # h is relative to the shorter of the smooth pieces that meet.
    spans = np.repeat(np.bincount(pieces, chain.lengths)[pieces, None], 2, axis=1)
    before, after = chain.corners
    spans[before, 1] = spans[after, 0] = np.minimum(spans[before, 1], spans[after, 0])
    spans = spans[chain.is_sharp]
    while True:
        share = np.maximum(chain.turns[chain.is_sharp], max(least_turn, 1e-100)) / np.pi
        longest = np.full(chain.is_sharp.shape, np.inf)
        depths = np.minimum(tolerance / (_CORNER_ERROR * share**2), 1) ** ((1 + share) / 2)
        longest[chain.is_sharp] = 1.0001 * spans * depths
        chosen = (chain.lengths > longest.min(axis=1)) & chain.can_halve
        if not chosen.any():
            return chain
        chain = chain.halved(chosen)
