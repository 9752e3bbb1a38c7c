"""The points at which a kernel is sampled, about the centre of a box with sides of 1."""

import numpy as np


def inside_points(count: int, dim: int) -> np.ndarray:
    """Denser towards the faces, where expansions converge most slowly, and some on them."""
    points = np.cos(np.pi * np.random.default_rng(1).random((count, dim))) / 2
    some = np.arange(count // 4 if dim > 1 else 2)
    points[some, some % dim] = np.copysign(0.5, points[some, some % dim])
    return points


def far_points(count: int, dim: int, octaves: int) -> np.ndarray:
    """Beyond the neighbours: a third right there, a third in the level's reach, the rest in the
    reach of the coarser levels."""
    random, every = np.random.default_rng(2), np.arange(count)
    points = random.uniform(-1, 1, (count, dim))
    points[every, random.integers(dim, size=count)] = random.choice((-1, 1), count)
    share = every / count
    own, coarser = 1.5 * (7 / 3) ** share**2, 3.5 * 2 ** ((octaves - 1) * share**2)
    nearest = own if dim == 1 else 1.5
    return points * np.choose(every % 3, [nearest, own, coarser])[:, None]
