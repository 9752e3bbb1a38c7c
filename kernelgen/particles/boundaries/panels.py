"""The pieces of a curve or a surface, each a polynomial map from one reference element."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from kernelgen.particles.boundaries.elements import Element, Rule, chebyshev_products


class Samples(NamedTuple):
    """Points of panels. Each array has their leading axes."""

    positions: np.ndarray
    #: The derivatives by the reference coordinates, with two last axes of (rank, dim).
    tangents: np.ndarray
    normals: np.ndarray
    #: Length or area, over that in the reference element.
    jacobians: np.ndarray


def normals_of(tangents: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit normals and the Jacobians, for tangents with two last axes of (rank, dim)."""
    first, last = tangents[..., 0, :], tangents[..., -1, :]
    across = np.cross(first, last) if tangents.shape[-2] == 2 else first[..., ::-1] * [1, -1]
    jacobians = np.linalg.norm(across, axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return across * (signs / jacobians)[..., None], jacobians


@dataclass(frozen=True, eq=False)
class Panels:
    element: Element
    #: Chebyshev coefficients of the position: (count, terms, 2) or (count, terms, terms, 3), with
    #: at least 2 terms. A triangle is flat, so it has 2, and none for the product of both.
    shapes: np.ndarray
    #: (count, corners, dim), in the element's order. Panels that meet have the same bits here.
    corners: np.ndarray
    #: 1 where the normal is (dy, -dx) or the cross product of the tangents, and else -1.
    signs: np.ndarray

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, chosen: np.ndarray | slice) -> Panels:
        return Panels(self.element, self.shapes[chosen], self.corners[chosen], self.signs[chosen])

    @property
    def dim(self) -> int:
        return self.element.rank + 1

    @property
    def terms(self) -> int:
        return int(self.shapes.shape[1])

    def at(self, points: np.ndarray) -> Samples:
        """Every panel at all of these (k, rank) reference points. The leading axes: (count, k)."""
        shapes = self.shapes.reshape(len(self), self.terms**self.element.rank, self.dim)
        positions, *slopes = (values @ shapes for values in self._polynomials(points))
        tangents = np.stack(slopes, axis=-2)
        return Samples(positions, tangents, *normals_of(tangents, self.signs[:, None]))

    def quadrature(self, rule: Rule) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rule's points on each panel in turn, with their normals and weights."""
        found = self.at(rule.points)
        positions, normals = (a.reshape(-1, self.dim) for a in (found.positions, found.normals))
        return positions, normals, (found.jacobians * rule.weights).ravel()

    @cached_property
    def balls(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the radius of a ball around each panel, as far as samples tell."""
        element = self.element
        inner = [element.rule(9).points] * (self.terms > 2)
        positions = self.at(np.vstack([element.center, element.corners, *inner])).positions
        centers = positions[:, 0]
        return centers, np.linalg.norm(positions - centers[:, None], axis=2).max(axis=1)

    @cached_property
    def tails(self) -> np.ndarray:
        """The size of each shape's last two terms, which tells how well it follows the truth."""
        sizes = abs(self.shapes)
        sizes[(slice(None), *[slice(max(self.terms - 2, 3))] * self.element.rank)] = 0
        return np.asarray(sizes.reshape(len(self), -1).max(axis=1))

    def place_of(self, panel: int | np.integer) -> str:
        return f"panel {panel}, near ({', '.join(f'{x:.3g}' for x in self.balls[0][panel])})"

    def _polynomials(self, points: np.ndarray) -> list[np.ndarray]:
        """The shapes' polynomials at the points, and their derivatives by each coordinate."""
        terms, rank = self.terms, self.element.rank
        values = chebyshev_products(points, terms)
        slope = np.vstack([chebyshev.chebder(np.eye(terms)), np.zeros(terms)])
        by_axis = values.reshape(len(points), *[terms] * rank)
        slopes = (np.moveaxis(np.moveaxis(by_axis, k, -1) @ slope, -1, k) for k in (1, 2)[:rank])
        return [values, *(each.reshape(values.shape) for each in slopes)]
