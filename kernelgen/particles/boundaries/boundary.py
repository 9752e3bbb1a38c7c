"""What a curve and a surface share."""

from __future__ import annotations

import numpy as np

from kernelgen.errors import InputError
from kernelgen.interop.pickling import Constructed
from kernelgen.particles.boundaries.panels import Panels
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


class Boundary(Constructed):
    """Its nodes are those of its panels' element, on each panel in turn."""

    #: The machine epsilon of the numbers that it was given in.
    _epsilon = float(np.finfo(float).eps)
    #: Whether it has an inside.
    _is_closed = True
    #: Why no layer potential can be right on it, in a sentence with the cure, if that is so.
    _flaw: str | None = None

    def _set_panels(self, panels: Panels) -> None:
        self._panels, self.panels, self.order = panels, len(panels), panels.element.order
        self.nodes, self.normals, self.weights = panels.quadrature(panels.element.nodes)
        for array in (self.nodes, self.normals, self.weights):
            array.flags.writeable = False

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
            raise InputError(f"an open {type(self).__name__.lower()} has no inside")
        from kernelgen.particles.boundaries.winding import winding_numbers

        volume = self.weights @ np.sum((self.nodes - self.nodes[0]) * self.normals, axis=1)
        return np.asarray(winding_numbers(self, points, device) + (volume < 0) > 0.5)
