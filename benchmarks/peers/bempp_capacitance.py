"""A mesh's capacitance by bempp-cl: Galerkin's method with a constant on each triangle.

    python bempp_capacitance.py FILE

The file is an .npz of vertices and triangles. This prints the capacitance over 4 pi eps0, and the
best time of its two dense assemblers once they are compiled.
"""

import sys
import time

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

#: The residual at which both sides stop. It changes the capacitance by far less than the mesh does.
RESIDUAL = 1e-3


def total_charge(potentials_of, areas):
    """At unit potential. GMRES solves for each density times the root of its area."""
    roots = np.sqrt(areas)
    scaled = LinearOperator((len(areas),) * 2, lambda x: roots * potentials_of(x / areas), float)
    charges, status = gmres(scaled, roots, rtol=RESIDUAL, restart=200)
    assert status == 0
    return charges.sum()


def capacitance(vertices, triangles, assembler):
    import bempp_cl.api as bempp

    grid = bempp.Grid(vertices.T, triangles.T.astype("uint32"))
    space = bempp.function_space(grid, "DP", 0)
    single_layer = bempp.operators.boundary.laplace.single_layer
    matrix = single_layer(space, space, space, device_interface=assembler).weak_form()
    return total_charge(lambda x: matrix @ x / grid.volumes, grid.volumes) / (4 * np.pi)


if __name__ == "__main__":
    mesh, times = np.load(sys.argv[1]), []
    for assembler in ["numba"] * 3 + ["opencl"] * 4:
        start = time.perf_counter()
        value = capacitance(mesh["vertices"], mesh["triangles"], assembler)
        times.append(time.perf_counter() - start)
    print(value, min(times))
