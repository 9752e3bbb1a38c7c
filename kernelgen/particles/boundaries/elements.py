"""The reference elements of panels: their nodes, their polynomials and their quadrature rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import modepy
import numpy as np
from numpy.polynomial import chebyshev, legendre


class Rule(NamedTuple):
    #: (count, rank) and (count,).
    points: np.ndarray
    weights: np.ndarray
    #: Polynomials up to this degree are integrated exactly.
    degree: int


@dataclass(frozen=True)
class Element(ABC):
    """A density is a polynomial of a degree below `order`, given by its values at the nodes."""

    #: The number of reference coordinates.
    rank: ClassVar[int]
    #: Their values at the corners, which go around anticlockwise.
    corners: ClassVar[tuple[tuple[float, ...], ...]]
    highest_degree: ClassVar[int]

    order: int

    @property
    @abstractmethod
    def nodes(self) -> Rule:
        """The rule whose points carry a density's values."""

    @abstractmethod
    def rule(self, degree: int) -> Rule:
        """A rule of at least this degree, up to `highest_degree`."""

    @abstractmethod
    def basis(self, points: np.ndarray) -> np.ndarray:
        """Each of the `size` polynomials at each point, as (points, size)."""

    @property
    def size(self) -> int:
        return len(self.nodes.weights)

    @property
    def center(self) -> np.ndarray:
        return np.asarray(np.mean(self.corners, axis=0))

    @property
    def to_coefficients(self) -> np.ndarray:
        """The matrix from the values at the nodes to the coefficients of `basis`."""
        return _inverse_vandermonde(self)

    def interpolation(self, points: np.ndarray) -> np.ndarray:
        """The matrix from the values at the nodes to those at these points."""
        return np.asarray(self.basis(points) @ self.to_coefficients)


class _Box(Element):
    """[-1, 1] in each coordinate. The last coordinate runs fastest in nodes and polynomials."""

    @property
    def nodes(self) -> Rule:
        return _gauss(self.order, self.rank)

    def rule(self, degree: int) -> Rule:
        return _gauss(degree // 2 + 1, self.rank)

    def basis(self, points: np.ndarray) -> np.ndarray:
        return chebyshev_products(points, self.order)


class Interval(_Box):
    rank, corners, highest_degree = 1, ((-1,), (1,)), 127


class Square(_Box):
    rank, corners, highest_degree = 2, ((-1, -1), (1, -1), (1, 1), (-1, 1)), 63


class Triangle(Element):
    """Its nodes are those of Vioreanu and Rokhlin, and its rules those of Xiao and Gimbutas."""

    rank, corners, highest_degree = 2, ((-1, -1), (1, -1), (-1, 1)), 50

    @property
    def nodes(self) -> Rule:
        return _from_modepy(modepy.VioreanuRokhlinSimplexQuadrature, self.order - 1)

    def rule(self, degree: int) -> Rule:
        return _from_modepy(modepy.XiaoGimbutasSimplexQuadrature, degree)

    @property
    def exponents(self) -> list[tuple[int, int, int]]:
        """Of the three barycentric coordinates, whose products are the polynomials."""
        top = self.order - 1
        return [(top - j - k, j, k) for j in range(top + 1) for k in range(top + 1 - j)]

    def basis(self, points: np.ndarray) -> np.ndarray:
        barycentric = np.column_stack([-points.sum(axis=1), 1 + points]) / 2
        return np.asarray(np.prod(barycentric[:, None, :] ** np.array(self.exponents), axis=2))


def chebyshev_products(points: np.ndarray, terms: int) -> np.ndarray:
    """T_i(u), or T_i(u) T_j(v) in the column i * terms + j, for (count, rank) points."""
    if points.shape[1] == 1:
        return np.asarray(chebyshev.chebvander(points[:, 0], terms - 1))
    return np.asarray(chebyshev.chebvander2d(points[:, 0], points[:, 1], [terms - 1] * 2))


@cache
def _gauss(count: int, rank: int) -> Rule:
    abscissae, weights = legendre.leggauss(count)
    places = np.indices((count,) * rank).reshape(rank, -1).T
    return Rule(abscissae[places], weights[places].prod(axis=1), 2 * count - 1)


@cache
def _from_modepy(family: type, order: int) -> Rule:
    rule = family(order, 2)
    return Rule(rule.nodes.T.copy(), rule.weights, rule.exact_to)


@cache
def _inverse_vandermonde(element: Element) -> np.ndarray:
    return np.linalg.inv(element.basis(element.nodes.points))
