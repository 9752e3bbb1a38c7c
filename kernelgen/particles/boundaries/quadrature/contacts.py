"""Where the targets that touch the boundary, or nearly do, meet their nearest panels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernelgen.particles.boundaries.elements import Element
from kernelgen.particles.boundaries.panels import normals_of
from kernelgen.particles.boundaries.quadrature.kernels.feet import Feet
from kernelgen.particles.boundaries.quadrature.problem import LayerProblem

#: A target is close within this share of a panel's radius.
CLOSE = 0.05
#: Normals that differ by less than this angle are those of a smooth boundary.
_LEAST_BEND = 5e-3


class Pairs(NamedTuple):
    """The near pairs, by target. Those of target i begin at `starts[i]`."""

    targets: np.ndarray
    panels: np.ndarray
    starts: np.ndarray


class ClosePairs(NamedTuple):
    targets: np.ndarray
    panels: np.ndarray
    feet: Feet


class Contacts(NamedTuple):
    """Each array has a row for each close target."""

    targets: np.ndarray
    panels: np.ndarray
    is_on: np.ndarray
    #: From the foot to the target, and along the tangents from the foot to the panel's centre.
    gaps: np.ndarray
    inward: np.ndarray
    normals: np.ndarray
    #: To the panel's rim from the foot, and from the centre.
    clearances: np.ndarray
    widths: np.ndarray
    #: To the nearest other panel, but for those that meet at the target.
    rooms: np.ndarray
    #: To the nearest one that does not continue this panel smoothly.
    to_bend: np.ndarray


def at_nodes(problem: LayerProblem, pairs: Pairs, distances: np.ndarray) -> Contacts:
    element, normals = problem.element, problem.inputs.boundary.normals
    tangents = problem.panels.at(element.nodes.points).tangents
    clearances = _clearances(element, element.nodes.points, tangents).ravel()
    nodes, zeros = np.arange(len(normals)), np.broadcast_to(0.0, normals.shape)
    panels, is_own = nodes // element.size, pairs.panels == pairs.targets // element.size
    rooms = np.minimum.reduceat(np.where(is_own, np.inf, distances), pairs.starts[:-1])
    lengths = clearances, _widths(problem)[panels], rooms, rooms
    return Contacts(nodes, panels, nodes >= 0, zeros, zeros, normals, *lengths)


def among(problem: LayerProblem, close: ClosePairs) -> Contacts:
    """A target that is on several panels takes the widest."""
    distances, widths = np.linalg.norm(close.feet.gaps, axis=1), _widths(problem)[close.panels]
    # A point of the true boundary misses its panel by about the last terms of the panel's shape.
    misses = np.minimum(
        4 * problem.panels.tails, min(problem.tolerance / 100, 1e-9) * problem.radii
    )
    is_on = problem.inputs.is_rounding(close.feet.gaps, misses[close.panels])
    order = np.lexsort((np.where(is_on, -widths, distances), close.targets))
    best = order[np.diff(close.targets[order], prepend=-1) > 0]
    targets, (places, gaps, tangents) = close.targets[best], (each[best] for each in close.feet)

    normals = normals_of(close.feet.tangents, problem.panels.signs[close.panels])[0]
    owners = np.searchsorted(targets, close.targets)
    clearances = _clearances(problem.element, places, tangents)
    is_other = best[owners] != np.arange(len(owners))
    # A panel across a seam is as far off as the rim. One on another sheet is not.
    beside = np.hypot(distances[best], clearances)[owners]
    meets = is_on & (abs(distances - beside) <= problem.inputs.rounding.max() + 1e-3 * beside)
    rise = abs(np.sum((close.feet.gaps - gaps[owners]) * normals, axis=1))
    is_bent = np.linalg.norm(normals - normals[best][owners], axis=1) > _LEAST_BEND
    is_bent |= rise > _LEAST_BEND * distances + problem.inputs.rounding.max()
    rooms, to_bend = np.full((2, len(best)), np.inf)
    for least, counts in (rooms, is_other & ~meets), (to_bend, is_bent):
        np.minimum.at(least, owners[counts], distances[counts])
    return Contacts(
        targets,
        close.panels[best],
        is_on[best],
        gaps,
        ((problem.element.center - places)[:, None] @ tangents)[:, 0],
        normals[best],
        clearances,
        widths[best],
        rooms,
        to_bend,
    )


def _clearances(element: Element, places: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    """From reference points to their panels' rims, as the tangents there measure it."""
    jacobians = normals_of(tangents, np.ones(()))[1]
    if element.rank == 1:
        return np.asarray((1 - abs(places[..., 0])) * jacobians)
    corners = np.array(element.corners, float)
    edges = np.roll(corners, -1, axis=0) - corners
    areas = np.sum((corners - places[..., None, :]) * (edges[:, ::-1] * [1, -1]), axis=-1)
    return np.asarray(jacobians * (areas / np.linalg.norm(edges @ tangents, axis=-1)).min(axis=-1))


def _widths(problem: LayerProblem) -> np.ndarray:
    center = problem.element.center[None]
    return _clearances(problem.element, center, problem.panels.at(center).tangents)[:, 0]
