"""The lattices of periodic cells, worked out on the host in float64."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations, product

import numpy as np

from kernelgen.errors import InputError

#: The places in `Lattice.table`.
VECTORS, RECIPROCALS, GIVEN_RECIPROCALS = range(3)
#: Unit vectors whose least singular value is below this count as dependent.
_FLAT = 1e-9


@dataclass(frozen=True, eq=False)
class Lattice:
    """Each array is (cells, dim, dim), with a row of zeros for an open direction."""

    #: The same lattice as the user's, by vectors that are short and nearly at right angles.
    vectors: np.ndarray
    #: A point's dot products with these rows are its coordinates along the vectors.
    reciprocals: np.ndarray
    #: The same for the vectors as the user gave them.
    given_reciprocals: np.ndarray

    @cached_property
    def table(self) -> np.ndarray:
        return np.stack([self.vectors, self.reciprocals, self.given_reciprocals], axis=1)

    @cached_property
    def periodic(self) -> tuple[bool, ...]:
        """Whether any cell repeats along each vector."""
        return tuple((np.abs(self.vectors).sum(axis=(0, 2)) > 0).tolist())

    @cached_property
    def widths(self) -> tuple[float, ...]:
        """For each vector, the least distance between the two faces that it joins."""
        with np.errstate(divide="ignore"):
            return tuple((1 / _lengths(self.reciprocals).max(axis=0, initial=0)).tolist())

    @cached_property
    def tilted(self) -> list[int]:
        return _tilted(self.vectors)

    @cached_property
    def faces(self) -> np.ndarray:
        """(cells, faces, dim). d leads to a nearest image if no product with a row is above 1/2.

        The rows stand for the faces of the Wigner-Seitz cell. By Voronoi's theorem, those belong to
        the shortest vector of each class of the lattice modulo 2.
        """
        tilted = [a for a in self.tilted if self.periodic[a]]
        if len(tilted) > 3:
            raise InputError("a pair can be left out only if at most 3 lattice vectors are tilted")
        found = [self.vectors[:, a] for a in np.flatnonzero(self.periodic) if a not in tilted]
        for kind in [*product(([0], [-1, 1]), repeat=len(tilted))][1:]:
            members = np.array([*product(*kind)]) @ self.vectors[:, tilted]
            found.append(members[np.arange(len(members)), _lengths(members).argmin(axis=1)])
        units, lengths = _units(np.stack(found, axis=1))
        faces: np.ndarray = units / lengths
        return faces


def lattice_of(cells: np.ndarray, periodic: tuple[bool, ...] | None) -> Lattice:
    """Without `periodic`, a cell repeats along each vector that is not zero."""
    return _lattice_of(np.asarray(cells, float).tobytes(), cells.shape[-1], periodic)


@lru_cache(maxsize=16)
def _lattice_of(content: bytes, dim: int, periodic: tuple[bool, ...] | None) -> Lattice:
    cells = np.frombuffer(content).reshape(-1, dim, dim)
    cells = np.where(np.array(periodic or [True] * dim)[:, None], cells, 0)
    if not np.isfinite(cells).all():
        raise InputError("cell has a NaN or an infinity; say which way it is open with periodic=")
    expected = sum(periodic) if periodic else cells.any(axis=2).sum(axis=1)
    ranks = (np.linalg.svd(_units(cells)[0], compute_uv=False) > _FLAT).sum(axis=1)
    if (ranks < expected).any():
        which = f"cell {np.argmax(ranks < expected)}" if len(cells) > 1 else "the cell"
        raise InputError(
            f"{which} is flat, since its periodic vectors are not independent; each row is one "
            "lattice vector, and periodic= says which of them repeat"
        )
    steps = _reducing(cells)
    vectors = steps @ cells
    units, lengths = _units(vectors)
    products = units @ units.mT + np.eye(dim) * ~vectors.any(axis=2, keepdims=True)
    reciprocals = np.linalg.solve(products, units) / lengths
    return Lattice(vectors, reciprocals, steps.mT @ reciprocals)


def _lengths(rows: np.ndarray) -> np.ndarray:
    lengths: np.ndarray = np.hypot.reduce(np.abs(rows), axis=-1)
    return lengths


def _units(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows at unit length, and what they were divided by."""
    lengths = _lengths(rows)[..., None]
    lengths[lengths == 0] = 1
    return rows / lengths, lengths


def _tilted(cells: np.ndarray) -> list[int]:
    """The vectors that do not lie along their own axis, at right angles to all the others."""
    others = np.abs(cells).sum(axis=0)
    np.fill_diagonal(others, 0)
    return [*map(int, np.flatnonzero(others.sum(axis=0) + others.sum(axis=1)))]


def _reducing(cells: np.ndarray) -> np.ndarray:
    """The matrices of whole numbers after which no vector can be shortened by one or two others.

    A strongly sheared cell is thin, and a search would try many images that hold no pair.
    """
    tilted, unit = _tilted(cells), np.eye(cells.shape[-1])
    moves = [(a, unit[b]) for a, b in permutations(tilted, 2)]
    for a, b, c in permutations(tilted, 3) if len(tilted) <= 4 else ():
        moves += [(a, unit[b] + sign * unit[c]) for sign in (-1, 1) if b < c]
    steps, is_reduced = np.tile(unit, (len(cells), 1, 1)), False
    while not is_reduced:
        is_reduced = True
        for a, move in moves:
            step = move @ steps
            mine, other = (np.einsum("ck,ckd->cd", each, cells) for each in (steps[:, a], step))
            direction, length = _units(other)
            share = (mine * direction).sum(axis=1, keepdims=True) / length
            # At a half, as in a hexagonal cell, both are as short. An open direction stays zero.
            times = np.where(np.abs(share) > 0.501, np.round(share), 0)
            steps[:, a] -= times * step
            is_reduced &= not times.any()
    return steps
