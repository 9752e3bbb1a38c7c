"""Check the arguments of a layer potential's call. Those of its geometry come to the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.workspace import fetch_from
from kernelgen.ir.dtypes import EPSILON, epsilon_of
from kernelgen.ir.plan import Shape
from kernelgen.particles.boundaries.boundary import Boundary
from kernelgen.particles.boundaries.upsampling import Upsampling
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.symbols import MISTAKEN, SOURCE_NORMALS, TARGET_NORMALS
from kernelgen.particles.operators.arguments.vectors import read_vectors
from kernelgen.runtime.backend import Array, ArrayLike

#: The directions from which the boundary is approached, as multiples of its normal.
_SIDES = {"interior": (-1,), "exterior": (1,), "average": (-1, 1)}
#: A target within this many roundings of the boundary is on it.
_ROUNDINGS = 8


class LayerInputs:
    def __init__(
        self,
        call: CallArrays,
        interaction: Interaction,
        boundary: Boundary,
        side: str,
        targets: ArrayLike,
        keywords: Mapping[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> None:
        if not isinstance(side, str) or side not in _SIDES:
            raise InputError(f"side must be 'interior', 'exterior' or 'average', not {side!r}")
        if "centers" in keywords:
            raise InputError("a layer potential places its own centres; QBX takes centers=")
        call.fix_precision()
        self.call, self.boundary, self.signs = call, boundary, _SIDES[side]
        self.is_on_nodes = targets is None
        self.targets, epsilon = (
            (boundary.nodes, 0) if targets is None else _read_targets(targets, interaction.dim)
        )
        sizes = abs(boundary.nodes).max(axis=0)
        roundings = np.maximum(max(epsilon, boundary._epsilon) * sizes, EPSILON * sizes.max())
        #: For each axis. Rounding, of the targets or of the boundary, must not decide the side.
        self.rounding = _ROUNDINGS * roundings

        given = {*keywords, *map(str, parameters if isinstance(parameters, Mapping) else ())}
        own = {SOURCE_NORMALS} & dict(interaction.source_data).keys()
        own |= {TARGET_NORMALS} & dict(interaction.target_data * self.is_on_nodes).keys()
        self.has_own_normals = SOURCE_NORMALS in own - given
        keywords = {**keywords, **dict.fromkeys(own - given, boundary.normals)}
        #: By the formula's names. Per-point data are on the host, with a row for each point.
        self.values = checks.gather(interaction.names, keywords, parameters, MISTAKEN)
        self._source_names = [name for name, _ in interaction.source_data]
        for name, width in interaction.source_data + interaction.target_data:
            self.values[name] = fetch_from(call, read_vectors(call, self.values[name], name, width))
        for name in self._source_names:
            if name in interaction.integers:
                raise InputError(f"a layer potential interpolates {name}, which so cannot be int")
            if len(self.values[name]) != len(boundary.nodes):
                raise InputError(
                    f"{name} has shape {self.values[name].shape}, and needs one row for each of "
                    f"the {boundary._noun}'s {len(boundary.nodes)} nodes"
                )

    def is_rounding(self, gaps: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """Whether each of (count, dim) gaps is within the rounding along it, and its slack."""
        lengths = np.linalg.norm(gaps, axis=1)
        return np.asarray(lengths * (lengths - slack) <= abs(gaps) @ self.rounding)

    def by_panel(self, name: str) -> np.ndarray:
        """Source data as (panels, nodes, width)."""
        shape = self.boundary.panels, self.boundary._panels.element.size, -1
        return np.reshape(self.values[name], shape)

    def at_sources(
        self, upsampling: Upsampling, panels: np.ndarray | slice = slice(None)
    ) -> dict[str, np.ndarray]:
        """The source data, for an upsampling of these panels."""
        found = {}
        for name in self._source_names:
            if name == SOURCE_NORMALS and self.has_own_normals:
                found[name] = upsampling.normals
            else:
                values = self.by_panel(name)[panels]
                found[name] = upsampling.matrix @ values.reshape(-1, values.shape[-1])
        return found


class Densities(NamedTuple):
    arrays: list[Array]
    #: For each kernel, which array it has, and the shape of its result at one target.
    kinds: tuple[Strengths, ...]
    shapes: list[Shape]


def read_densities(
    call: CallArrays,
    boundary: Boundary,
    kernels: Sequence[Kernel],
    shared: ArrayLike,
    each: Sequence[ArrayLike] | None,
) -> Densities:
    if (shared is None) == (each is None):
        raise InputError("a layer potential takes one density, or strengths_each in its place")
    if each is not None and (not isinstance(each, list | tuple) or len(each) != len(kernels)):
        raise InputError(f"strengths_each must be a list of {len(kernels)}, one for each kernel")
    arrays = [call.array(value, "density") for value in each or [shared]]
    kinds, shapes = [], []
    for g, kernel in enumerate(kernels):
        density, expected = arrays[g % len(arrays)], (len(boundary.nodes), *kernel.shape[1:])
        if density.shape[: len(expected)] != expected or density.ndim > len(expected) + 1:
            raise InputError(
                f"density has shape {density.shape}, and must have shape {expected}, with one row "
                f"for each of the {boundary._noun}'s nodes"
            )
        sides = density.shape[len(expected) :]
        kinds.append(
            Strengths(g % len(arrays), sides[0] if sides else 1, density.dtype.kind == "c")
        )
        shapes.append((*kernel.shape[:1], *sides))
    return Densities(arrays, tuple(kinds), shapes)


def _read_targets(targets: ArrayLike, dim: int) -> tuple[np.ndarray, float]:
    """The targets in float64, and the machine epsilon of the type that they came in."""
    call = CallArrays()
    points = read_vectors(call, targets, "targets", dim)
    if any(array.dtype.kind == "c" for _, array in call.inputs):
        raise InputError(f"targets are complex; pass real coordinates, of shape (n, {dim})")
    epsilon = max((epsilon_of(array.dtype) for _, array in call.inputs), default=0)
    return fetch_from(call, points).astype(float), epsilon
