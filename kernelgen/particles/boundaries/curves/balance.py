"""Halve panels that are too long for their neighbours, along the curve or across a gap."""

import numpy as np

from kernelgen.particles.boundaries.curves.capsules import Capsules, overlapping
from kernelgen.particles.boundaries.curves.chain import Chain, evaluate, evaluate_each

#: The greatest ratio of two neighbours' speeds where they meet. Halving one gives exactly 2.
_SPEED_RATIO = 2.2
#: The same for lengths. It is larger, since the speed varies along a panel.
_RATIO = 2.95


def balanced(chain: Chain) -> Chain:
    """Only adaptive panels are halved. No two panels may touch, except at their seams."""
    while chain.is_adaptive.any():
        may_halve = chain.is_adaptive & chain.can_halve
        chosen = may_halve & _dwarfs_neighbour(chain)
        if not chosen.any():
            chosen = may_halve & _is_long_for_gap(chain)
        if not chosen.any():
            break
        chain = chain.halved(chosen)
    return chain


def _dwarfs_neighbour(chain: Chain) -> np.ndarray:
    chosen, lengths = np.zeros(len(chain), bool), chain.lengths
    (before, after), squares = chain.seams, np.arange(chain.terms) ** 2
    odd, even = ((chain.series * squares)[:, k::2].sum(axis=1) for k in (1, 0))
    ending, starting = abs(odd + even)[before], abs(odd - even)[after]
    for own, other, is_faster in (
        (before, after, ending > _SPEED_RATIO * starting),
        (after, before, starting > _SPEED_RATIO * ending),
    ):
        chosen[own] |= lengths[own] > np.where(is_faster, 2, _RATIO) * lengths[other]
    return chosen


def _is_long_for_gap(chain: Chain) -> np.ndarray:
    """A panel may be longer than a gap only if the gap is even, and the far side is as coarse.

    Across an even gap a density stays smooth. It varies quickly where the gap narrows, and opposite
    a corner or a sharp bend, whose panels are short.
    """
    lengths, capsules = chain.lengths, Capsules.around(chain.series)
    samples = evaluate(chain.series, np.array([-1.0, 0.0, 1.0]))
    chosen, gaps = np.zeros(len(chain), bool), np.repeat(lengths[:, None], 3, axis=1)
    arcs = np.concatenate([[0], np.cumsum(lengths)])
    perimeters = np.where(chain.is_closed, np.diff(arcs[chain.bounds])[chain.parts], np.inf)
    for i, j in overlapping(capsules._replace(radii=capsules.radii + lengths)):
        distances = capsules.take(i).separations(capsules.take(j))
        along = np.minimum(arcs[j] - arcs[i + 1], perimeters[i] - (arcs[j + 1] - arcs[i]))
        is_across = (along > 2 * distances) | (chain.parts[i] != chain.parts[j])
        is_across &= (chain.following[i] != j) & (chain.following[j] != i)
        distances -= capsules.radii[i] + capsules.radii[j]
        for own, other in ((i, j), (j, i)):
            is_near = is_across & (lengths[own] > 1.1 * distances)
            own, other = own[is_near], other[is_near]
            offsets = (samples[other, 1] - samples[own, 1]) / chain.series[own, 1]
            is_opposite = abs(offsets.real) < 1.2
            chosen[own[is_opposite & (lengths[own] > _RATIO * lengths[other])]] = True
            np.minimum.at(gaps, own, _distances(samples[own].T, chain.series[other]).T)
    narrows = gaps.max(axis=1) > 3 * gaps.min(axis=1)
    has_neck = gaps[:, 0] + gaps[:, 2] > 2.5 * gaps[:, 1]
    # The gap closes at a sharp corner, however short the panel.
    return np.asarray(chosen | ((narrows | has_neck) & ~chain.is_sharp.any(axis=1)))


def _distances(points: np.ndarray, series: np.ndarray) -> np.ndarray:
    """From each column of points to its panel, by Gauss and Newton's method."""
    s = 2 * Capsules.around(series).fractions(points) - 1
    for _ in range(2):
        offsets, slopes = points - evaluate_each(series, s), evaluate_each(series, s, 1)
        steps = (offsets * slopes.conj()).real / np.maximum(abs(slopes), abs(series[:, 1]) / 4) ** 2
        s = np.clip(s + steps, -1, 1)
    return np.asarray(abs(points - evaluate_each(series, s)))
