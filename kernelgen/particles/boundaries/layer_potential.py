"""The integral of a kernel times a density over a curve: on the curve, near it and far from it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import DOUBLE, SINGLE, CallArrays
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.operator import Arguments, Operator
from kernelgen.particles.boundaries.curve import Curve, as_pairs, epsilon_of
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.kernels import symbols
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.inputs import read_vectors
from kernelgen.particles.operators.linear_operator import linear_operator
from kernelgen.particles.operators.near_field import BoxP2P
from kernelgen.particles.operators.qbx import QBX

_SIDES = {"interior": (-1,), "exterior": (1,), "average": (-1, 1)}
_MOST_NODES = 1024
#: A target within this many roundings of the curve is on it.
_ROUNDINGS = 8


class LayerPotential(Operator):
    """u(x) = the integral of G(x, y) density(y) over the curve, by QBX of the given order.

    The density is interpolated to `upsampling` times the curve's nodes. By default that is as
    many as keep the quadrature's error near rounding.
    """

    def __init__(
        self,
        kernel: Kernel,
        curve: Curve,
        order: int,
        *,
        upsampling: int | None = None,
        device: Any = None,
        dtype: Any = None,
        schedule: Any = None,
    ) -> None:
        if not isinstance(kernel, Kernel) or kernel.dim != 2 or not isinstance(curve, Curve):
            raise InputError("LayerPotential takes one Kernel in 2 dimensions, and then a Curve")
        self._kernel, self._curve, self._radii = kernel, curve, curve._radii()
        super().__init__(device, dtype, schedule)
        self._qbx = {
            real_dtype: QBX(kernel, order, device=device, dtype=real_dtype, schedule=schedule)
            for real_dtype in (SINGLE, DOUBLE)
        }
        self._fine = curve.upsampled(self._enough(order) if upsampling is None else upsampling)
        self._upsample = _Upsampling(curve, self._fine, device)

    def _enough(self, order: int) -> int:
        """The upsampling at which Gauss's rule resolves the nearest expansion's last term."""
        lengths = self._curve._lengths()
        longest = np.maximum(lengths, np.maximum(np.roll(lengths, 1), np.roll(lengths, -1)))
        height = float(np.min(2 * self._radii / longest))
        for factor in range(1, _MOST_NODES // self._curve.order + 1):
            n, terms = 2 * factor * self._curve.order, order + 1
            growth = terms * math.log(max(n * height / math.hypot(1, height), terms)) - math.lgamma(
                terms + 1
            )
            if growth - n * math.asinh(height) < math.log(1e-13):
                return factor
        raise self._curve._refusal(
            "the curve bends too sharply, or comes too near itself, for its panels; use more"
        )

    def __call__(
        self,
        /,
        density: Any,
        side: str = "interior",
        *,
        targets: Any = None,
        parameters: Mapping[Any, Any] | None = None,
        out: Any = None,
        **values: Any,
    ) -> Any:
        """Return the potential at the curve's nodes, or at `targets` anywhere.

        On the curve it is the limit from the "interior" or "exterior" side, or their "average".
        """
        given = CallArrays(self._dtype)
        self._check_density(given.array(density, "density"))
        qbx, real_dtype = self._qbx[given.real_dtype], given.real_dtype
        points, placings, keywords = self._geometry(
            real_dtype, side, targets, {**values}, parameters
        )
        strengths = self._upsample(density, real_dtype, self._fine.weights / len(placings))
        first, *others = (
            qbx(
                points,
                self._fine.nodes,
                strengths,
                centers=centers,
                out=None if k else out,
                **keywords,
            )
            for k, centers in enumerate(placings)
        )
        for other in others:
            first += other
        return first

    def _job(
        self,
        given: CallArrays,
        /,
        density: Any,
        side: str = "interior",
        *,
        targets: Any = None,
        parameters: Any = None,
        **values: Any,
    ) -> Job:
        """The sum for one side."""
        self._check_density(given.array(density, "density"))
        points, placings, keywords = self._geometry(
            given.real_dtype, side, targets, values, parameters
        )
        strengths = np.zeros(
            (len(self._fine.nodes), *np.shape(density)[1:]), given.inputs[-1][1].dtype
        )
        strengths[...] = np.expand_dims(self._fine.weights, tuple(range(1, strengths.ndim)))
        return self._qbx[given.real_dtype]._job(
            CallArrays(given.real_dtype),
            points,
            self._fine.nodes,
            strengths,
            centers=placings[0],
            **keywords,
        )

    def _example(self) -> Arguments:
        n, values = len(self._curve.nodes), dict.fromkeys(self._kernel.parameters, 0.3)
        data = dict(self._kernel._source_data + self._kernel._target_data)
        names = data.keys() - {symbols.SOURCE_NORMALS, symbols.TARGET_NORMALS}
        arrays = {name: np.ones((n, data[name])) for name in names}
        return (np.ones((n, *self._kernel.shape[1:])),), {"parameters": values | arrays}

    def as_linear_operator(
        self,
        /,
        side: str = "interior",
        *,
        targets: Any = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Any:
        """Return the map from the density to the potential as a SciPy `LinearOperator`."""
        real_dtype, n = DOUBLE if self._dtype is None else self._dtype, len(self._curve.nodes)
        points, placings, keywords = self._geometry(
            real_dtype, side, targets, {**values}, parameters
        )
        parts = [
            self._qbx[real_dtype].as_linear_operator(
                points, self._fine.nodes, centers=centers, **keywords
            )
            for centers in placings
        ]

        def apply(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            strengths = self._upsample(np.reshape(vectors, (n, -1)), real_dtype, weights)
            return np.asarray(
                sum(part @ strengths.reshape(-1, *vectors.shape[1:]) for part in parts)
            )

        product: Any = partial(apply, self._fine.weights / len(parts))
        product.shape = parts[0].shape[0], n * math.prod(self._kernel.shape[1:])
        product.dtype = parts[0].dtype

        def transposed(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            fine = np.asarray(sum(part.T @ vectors for part in parts))
            coarse = self._upsample.transposed(fine.reshape(len(weights), -1), weights)
            return coarse.reshape(product.shape[1], *vectors.shape[1:])

        return linear_operator(product, partial(transposed, self._fine.weights / len(parts)))

    def _check_density(self, density: Any) -> None:
        expected = (len(self._curve.nodes), *self._kernel.shape[1:])
        if density.shape[: len(expected)] != expected or density.ndim > len(expected) + 1:
            raise InputError(
                f"density has shape {density.shape}, and must have shape {expected}, with one row "
                "for each of the curve's nodes"
            )

    def _geometry(
        self,
        real_dtype: np.dtype,
        side: str,
        targets: Any,
        values: dict[str, Any],
        parameters: Any,
    ) -> tuple[np.ndarray, list[np.ndarray], dict[str, Any]]:
        """The targets, their centres for each side in turn, and the other keywords for QBX."""
        if side not in _SIDES:
            raise InputError(f"side must be 'interior', 'exterior' or 'average', not {side!r}")
        curve, named = self._curve, {str(key): value for key, value in (parameters or {}).items()}
        for name, _ in self._kernel._source_data:
            holder = named if name in named else values
            if name in holder:
                holder[name] = self._upsample(
                    holder[name], real_dtype, np.ones(len(self._fine.nodes))
                )
            elif name == symbols.SOURCE_NORMALS:
                values[name] = self._fine.normals
        keywords = {**values, "parameters": named}
        if targets is not None:
            return *self._placed(*_on_host(targets), _SIDES[side]), keywords
        if symbols.TARGET_NORMALS in dict(self._kernel._target_data).keys() - named:
            keywords.setdefault(symbols.TARGET_NORMALS, curve.normals)
        steps = np.repeat(self._radii, curve.order)[:, None] * curve.normals
        return curve.nodes, [curve.nodes + sign * steps for sign in _SIDES[side]], keywords

    def _placed(
        self, targets: np.ndarray, epsilon: float, signs: tuple[int, ...]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """A near target gets a centre on its own side. A far one is its own: a plain sum."""
        points = targets @ [1, 1j]
        panel, foot, normal = self._curve._project(np.where(np.isfinite(points), points, 0))
        radius, height = self._radii[panel], ((points - foot) * normal.conj()).real
        # Rounding, of the targets or of the curve, must not decide the side.
        rounding = max(epsilon, self._curve._epsilon) * abs(self._curve.nodes).max()
        is_on = abs(height) <= 1e-11 * radius + _ROUNDINGS * rounding
        return targets, [
            as_pairs(
                np.where(
                    abs(points - foot) < radius,
                    foot + np.where(is_on, sign, np.sign(height)) * radius * normal,
                    points,
                )
            )
            for sign in (signs if is_on.any() else signs[:1])
        ]


def _on_host(targets: Any) -> tuple[np.ndarray, float]:
    """The targets in float64, and the machine epsilon of the type that they came in."""
    given = CallArrays()
    points = read_vectors(given, targets, "targets", 2)
    if any(array.dtype.kind == "c" for _, array in given.inputs):
        raise InputError("targets are complex; pass real coordinates, of shape (n, 2)")
    workspace = Workspace(given, None, SINGLE)
    columns = list(map(workspace.fetch, points if isinstance(points, tuple) else [points]))
    epsilon = max(epsilon_of(column.dtype) for column in columns)
    return np.column_stack(columns).astype(float), epsilon


class _Upsampling:
    """Interpolation as a sum over each panel's nodes, so that it runs where the data is."""

    def __init__(self, curve: Curve, fine: Curve, device: Any) -> None:
        self._curve, self._fine = curve, fine
        coarse, dense = (
            legendre.legvander(legendre.leggauss(c.order)[0], curve.order - 1)
            for c in (curve, fine)
        )
        self._rows = np.tile(dense, (curve.panels, 1))
        self._columns = np.tile(np.linalg.inv(coarse).T, (curve.panels, 1))
        product = sum(
            a * b for a, b in zip(*(symbols.components(n, curve.order) for n in "ab"), strict=True)
        )
        kernel = Kernel(product, 2, target_data={"a": curve.order}, source_data={"b": curve.order})
        self._sums = {
            real_dtype: BoxP2P(kernel, device=device, dtype=real_dtype)
            for real_dtype in (SINGLE, DOUBLE)
        }
        panel, one = np.arange(curve.panels), np.ones(curve.panels, int)
        self._boxes = BoxLists(
            panel,
            panel * fine.order,
            one * fine.order,
            panel * curve.order,
            one * curve.order,
            np.arange(curve.panels + 1),
            panel,
        )

    def __call__(self, values: Any, real_dtype: np.dtype, weights: np.ndarray) -> Any:
        values = values if hasattr(values, "shape") else np.asarray(values)
        flat = values.reshape(values.shape[0], -1) if len(values.shape) > 2 else values
        result = self._sums[real_dtype](
            self._fine.nodes,
            self._curve.nodes,
            flat,
            a=weights[:, None] * self._rows,
            b=self._columns,
            boxes=self._boxes,
        )
        return result.reshape(len(weights), *values.shape[1:])

    def transposed(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From columns at the fine nodes to columns at the curve's own, on the host."""
        order, dense = self._curve.order, self._fine.order
        by_panel = (weights[:, None] * values).reshape(self._curve.panels, dense, -1)
        result = self._columns[:order] @ self._rows[:dense].T @ by_panel
        return np.asarray(result.reshape(len(self._curve.nodes), -1), values.dtype)
