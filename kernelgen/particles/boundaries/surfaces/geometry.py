"""All that describes a surface, and the surfaces that are made from others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.elements import Square, Triangle
from kernelgen.particles.boundaries.panels import Panels
from kernelgen.particles.boundaries.surfaces import limits, patches, shells, splitting
from kernelgen.particles.boundaries.surfaces.drawing import triangulation
from kernelgen.particles.boundaries.surfaces.facets import Facets, flat_shapes
from kernelgen.particles.boundaries.surfaces.places import shown


class Geometry(NamedTuple):
    """Plain data, so that a pickle of it names no class. Each array has a row for each panel."""

    order: int
    epsilon: float
    #: As in `Panels`.
    shapes: np.ndarray
    corners: np.ndarray
    signs: np.ndarray
    parts: np.ndarray
    #: A number for each connected piece that is closed, and -1 on the others.
    shells: np.ndarray
    #: As in `Facets`. They have no columns on curved patches.
    sharp_sides: np.ndarray
    corner_kinds: np.ndarray

    @staticmethod
    def of_patches(panels: Panels, epsilon: float) -> Geometry:
        """Of one closed body."""
        zeros, none = np.zeros(len(panels), np.intp), np.zeros((len(panels), 0))
        arrays = panels.shapes, panels.corners, panels.signs, zeros, zeros, none, none
        return Geometry(panels.element.order, epsilon, *arrays)

    @property
    def is_flat(self) -> bool:
        return bool(self.corners.shape[1] == 3)

    @property
    def panels(self) -> Panels:
        element = Triangle(self.order) if self.is_flat else Square(self.order)
        return Panels(element, self.shapes, self.corners, self.signs)


def refined(old: Geometry, levels: int, is_graded: bool, size: float | None) -> Geometry:
    count, most = len(old.signs), limits.most_panels(old.panels.element)
    if old.is_flat:
        facets = Facets(old.corners, old.sharp_sides, old.corner_kinds, np.arange(count))
        corners, sharp, kinds, origins = splitting.refined(facets, levels, is_graded, size, most)
        shapes = flat_shapes(corners)
    elif is_graded or size is not None:
        raise InputError(
            "toward= and size= are for flat triangles; on curved patches use refined(levels)"
        )
    else:
        limits.check_count(count * 4**levels, most)
        fine = patches.subdivided(old.panels, 2**levels, old.epsilon)
        shapes, corners, origins = fine.shapes, fine.corners, np.arange(len(fine)) // 4**levels
        sharp = kinds = old.sharp_sides[origins]
    inherited = old.signs[origins], old.parts[origins], old.shells[origins]
    return Geometry(old.order, old.epsilon, shapes, corners, *inherited, sharp, kinds)


def union(members: Sequence[Geometry]) -> Geometry:
    if len({member.is_flat for member in members}) > 1:
        raise InputError(
            "a union is all flat triangles or all curved patches. To turn patches into triangles, "
            "use Surface.from_triangles(*surface.triangulated())"
        )
    if len(orders := {member.order for member in members}) > 1:
        raise InputError(f"the surfaces of a union must have one order, not {sorted(orders)}")
    count = sum(len(member.signs) for member in members)
    limits.check_count(count, limits.most_panels(members[0].panels.element))
    terms, first_shell, renumbered = max(member.shapes.shape[1] for member in members), 0, []
    for k, member in enumerate(members):
        extra = (0, terms - member.shapes.shape[1])
        renumbered.append(
            member._replace(
                shapes=np.pad(member.shapes, [(0, 0), extra, extra, (0, 0)]),
                parts=np.full_like(member.parts, k),
                shells=np.where(member.shells < 0, -1, member.shells + first_shell),
            )
        )
        first_shell += member.shells.max() + 1
    _, epsilons, *arrays = zip(*renumbered, strict=True)
    whole = Geometry(orders.pop(), max(epsilons), *map(np.concatenate, arrays))
    _check_apart(whole)
    return whole


def _check_apart(whole: Geometry) -> None:
    owners = np.flatnonzero(whole.shells >= 0)
    if len(np.unique(whole.parts[owners])) < 2:
        return
    if whole.is_flat:
        corners, signs = whole.corners[owners], whole.signs[owners]
    else:
        vertices, triangles, _ = triangulation(whole.panels)
        corners, signs = vertices[triangles], np.ones(len(triangles))
        owners = np.repeat(owners, len(triangles) // len(owners))
    labels = np.unique(whole.shells[owners], return_inverse=True)[1]
    signs = signs * np.sign(shells.volumes(corners, signs, labels))[labels]
    if crossing := shells.nesting(corners, signs, labels).crossing:
        raise InputError(
            f"surface {whole.parts[owners[crossing[0]]]} of the union crosses or touches another, "
            f"and is inside it at {shown(crossing[1])}. Move them apart"
        )
