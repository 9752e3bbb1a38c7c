"""Flat triangles that know which of their sides and corners are on a sharp edge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: What a triangle's corner can be: on no sharp edge, on one, or where one ends, forks or bends.
SMOOTH, ON_EDGE, TIP = range(3)


class Facets(NamedTuple):
    """Side k of a triangle is opposite its corner k."""

    #: (count, 3, 3).
    corners: np.ndarray
    #: (count, 3) booleans.
    sharp_sides: np.ndarray
    #: (count, 3) of SMOOTH, ON_EDGE and TIP.
    corner_kinds: np.ndarray
    #: (count,): the triangle that each was cut from.
    origins: np.ndarray

    @staticmethod
    def joined(groups: Sequence[Facets]) -> Facets:
        return Facets(*(np.concatenate(arrays) for arrays in zip(*groups, strict=True)))

    def chosen(self, which: np.ndarray) -> Facets:
        return Facets(*(array[which] for array in self))

    def rolled(self, first: np.ndarray) -> Facets:
        """The same triangles, each starting from this corner."""
        order = np.arange(len(first))[:, None], (first[:, None] + np.arange(3)) % 3
        return Facets(
            self.corners[order], self.sharp_sides[order], self.corner_kinds[order], self.origins
        )

    def cut(self, pieces: np.ndarray) -> Facets:
        """Pieces of each triangle, by barycentric corners: (pieces, 3, 3) or (count, pieces, 3, 3).

        A piece inherits what is sharp, so nothing needs to know its neighbours.
        """
        corners = pieces @ self.corners[:, None]
        on_side = (pieces == 0) & self.sharp_sides[:, None, None]
        sharp = (np.roll(on_side, 1, axis=2) & np.roll(on_side, -1, axis=2)).any(axis=3)
        kinds = np.maximum((pieces == 1) * self.corner_kinds[:, None, None], on_side).max(axis=3)
        origins = np.repeat(self.origins, pieces.shape[-3])
        return Facets(
            corners.reshape(-1, 3, 3), sharp.reshape(-1, 3), kinds.reshape(-1, 3), origins
        )


def side_lengths(corners: np.ndarray) -> np.ndarray:
    sides = corners[:, [2, 0, 1]] - corners[:, [1, 2, 0]]
    return np.asarray(np.sqrt(np.einsum("ijk,ijk->ij", sides, sides)))


def area_vectors(corners: np.ndarray) -> np.ndarray:
    return np.asarray(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2)


def flat_shapes(corners: np.ndarray) -> np.ndarray:
    """The Chebyshev coefficients that `Panels` takes."""
    a, b, c = corners.transpose(1, 0, 2)
    shapes = np.zeros((len(corners), 2, 2, 3))
    shapes[:, 0, 0], shapes[:, 1, 0], shapes[:, 0, 1] = (b + c) / 2, (b - a) / 2, (c - a) / 2
    return shapes
