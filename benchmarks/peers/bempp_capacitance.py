"""A mesh's capacitance by bempp-cl: Galerkin's method with a constant on each triangle.

    python bempp_capacitance.py FILE

The file is an .npz of vertices and triangles. This prints the capacitance over 4 pi eps0 from a
converged solve. Then, for each precision, it prints the best time of the two dense assemblers, once
they are compiled, with a rough solve.
"""

import sys
import time

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

#: The residual at which both sides stop when they are timed.
RESIDUAL = 1e-3


def total_charge(potentials_of, areas, residual=RESIDUAL):
    """At unit potential. GMRES solves for each density times the root of its area."""
    roots = np.sqrt(areas)
    scaled = LinearOperator((len(areas),) * 2, lambda x: roots * potentials_of(x / areas), float)
    charges, status = gmres(scaled, roots, rtol=residual, restart=200)
    assert status == 0
    return charges.sum()


def capacitance(mesh, residual=RESIDUAL, **options):
    import bempp_cl.api as bempp

    grid = bempp.Grid(mesh["vertices"].T, mesh["triangles"].T.astype("uint32"))
    space = bempp.function_space(grid, "DP", 0)
    operator = bempp.operators.boundary.laplace.single_layer(space, space, space, **options)
    matrix, areas = operator.weak_form().A, grid.volumes
    charge = total_charge(lambda x: matrix @ x.astype(matrix.dtype) / areas, areas, residual)
    return charge / (4 * np.pi)


def seconds(mesh, **options):
    start = time.perf_counter()
    capacitance(mesh, **options)
    return time.perf_counter() - start


if __name__ == "__main__":
    mesh, assemblers = dict(np.load(sys.argv[1])), ["numba"] * 2 + ["opencl"] * 5
    times = [
        min(seconds(mesh, device_interface=name, precision=precision) for name in assemblers)
        for precision in ("double", "single")
    ]
    print(capacitance(mesh, 1e-7), *times)
