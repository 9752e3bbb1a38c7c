"""How often a closed boundary goes around a point, which is minus the double layer of 1."""

import numpy as np

from kernelgen.particles.boundaries.boundary import Boundary
from kernelgen.particles.boundaries.layer_potential import LayerPotential
from kernelgen.particles.kernels.catalogue import laplace
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


def winding_numbers(boundary: Boundary, points: ArrayLike, device: Request) -> np.ndarray:
    """A point on the boundary is approached against the normal."""
    kernel = laplace(boundary._panels.dim).double_layer()
    layer = LayerPotential(kernel, boundary, tolerance=1e-3, device=device)
    return np.asarray(np.rint(-layer(np.ones(len(boundary.nodes)), targets=points)))
