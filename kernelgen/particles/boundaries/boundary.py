"""What a curve and a surface share."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.interop.pickling import Constructed, public_name
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.panels import Panels
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

MAX_ORDER = 64
#: Of the angle between a panel's normals at its centre and anywhere else, which is 65 degrees.
_LEAST_COSINE = 0.42


class Boundary(Constructed):
    """Its nodes are those of its panels' element, on each panel in turn."""

    #: The machine epsilon of the numbers that it was given in.
    _epsilon = EPSILON
    #: Whether it has an inside.
    _is_closed = True
    #: Why no layer potential can be right on it, in a sentence with the cure, if that is so.
    _flaw: str | None = None

    def _set_panels(self, panels: Panels) -> None:
        self._panels, self.panels, self.order = panels, len(panels), panels.element.order
        self.nodes, self.normals, self.weights = panels.quadrature(panels.element.nodes)
        for array in (self.nodes, self.normals, self.weights):
            array.flags.writeable = False

    def __reduce_ex__(self, protocol: Any) -> Any:
        build, arguments, state, *rest = super().__reduce_ex__(protocol)
        if public_name(type(self)):
            # The constructor makes these again, and read-only.
            made = "nodes", "normals", "weights", "parts", "tangents", "curvature"
            state = {name: value for name, value in state.items() if name not in made}
        return build, arguments, state, *rest

    @property
    def _noun(self) -> str:
        return "curve" if self._panels.dim == 2 else "surface"

    def _check_integrable(self) -> None:
        """Refuse the panels that the near rules cannot serve."""
        panels, element = self._panels, self._panels.element
        if self._flaw:
            raise InputError(self._flaw)
        if element.order > MAX_ORDER:
            raise InputError(f"a tolerance takes panels of up to {MAX_ORDER} nodes; upsample less")
        if panels.terms > 2:
            # A target has one nearest point only on a panel that does not bend back on itself.
            normals = panels.at(np.vstack([element.center, element.rule(15).points])).normals
            cosines = np.sum(normals * normals[:, :1], axis=2).min(axis=1)
            if not cosines.min() > _LEAST_COSINE:
                raise InputError(
                    f"the {self._noun} bends too sharply in {panels.place_of(cosines.argmin())}; "
                    "use more panels"
                )

    def contains(self, points: ArrayLike, *, device: Request = None) -> np.ndarray:
        """Whether each point is on the side that the normals point away from, or on the boundary.

        Args:
            points: (m, dim) points, which may lie at any distance from the boundary.
            device: Where to run, such as "cpu" or "gpu".

        Returns:
            (m,) booleans, on the host.

        Raises:
            InputError: The boundary is open, or the points have another shape or are not finite.
        """
        if not self._is_closed:
            raise InputError(f"an open {self._noun} has no inside")
        from kernelgen.particles.boundaries.winding import winding_numbers

        volume = self.weights @ np.sum((self.nodes - self.nodes[0]) * self.normals, axis=1)
        return np.asarray(winding_numbers(self, points, device) + (volume < 0) > 0.5)
