"""Layer potentials against known values, a plain sum, bempp-cl and their own size.

python -m benchmarks.layers known DEVICE
python -m benchmarks.layers product DEVICE
python -m benchmarks.layers bempp DEVICE     # PEER_PYTHON names a Python with bempp-cl and pyopencl
python -m benchmarks.layers sizes DEVICE
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres
from scipy.spatial import ConvexHull
from scipy.special import spherical_jn, spherical_yn

import kernelgen as kg
from benchmarks.harness import best_times, check_close, to_numpy
from benchmarks.peers import bempp_capacitance

CUBE_CAPACITANCE, SQUARE_CAPACITY, SPHEROID_DRAG = 0.66067815409957, 0.590170299508, 1.20394098979
CORNERS = np.array([*itertools.product([0.0, 1.0], repeat=3)])
FACES = ConvexHull(CORNERS).simplices


def error_of(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def solved(bound, weights, right, residual):
    """The density times the weights. Scaling by the panels' sizes speeds GMRES up."""
    weights = np.broadcast_to(weights.reshape(-1, *[1] * (right.ndim - 1)), right.shape)
    roots = np.sqrt(weights)

    def product(x):
        return (roots * bound(x.reshape(right.shape) / weights)).ravel()

    scaled = LinearOperator((right.size,) * 2, product, float)
    found, status = gmres(scaled, (roots * right).ravel(), rtol=residual, restart=300)
    assert status == 0
    return found.reshape(right.shape)


def square_capacity(device):
    square = kg.Curve.polygon([(0, 0), (1, 0), (1, 1), (0, 1)])
    matrix = kg.LayerPotential(kg.laplace(2), square, tolerance=1e-11, device=device).matrix()
    charge = np.linalg.solve(matrix / square.weights, np.ones(len(matrix))).sum()
    return square, 1e-11, error_of(np.exp(-2 * np.pi / charge), SQUARE_CAPACITY)


def starfish(arms, depth, **options):
    def f(t):
        return (1 + depth * np.sin(2 * np.pi * arms * t)) * np.exp(2j * np.pi * t)

    return kg.Curve.from_function(f, order=16, **options)


def greens_identity(device):
    """The greatest error at a node, for a charge outside."""
    curve, G, source = starfish(65, 0.8, tolerance=1e-10), kg.laplace(2), np.array([2.0, 1.0])
    gaps = curve.nodes - source
    u, flux = (
        np.log(np.sum(gaps**2, axis=1)),
        2 * np.sum(gaps * curve.normals, 1) / np.sum(gaps**2, 1),
    )
    layers = kg.LayerPotential([G, G.double_layer()], curve, tolerance=1e-9, device=device)
    single, double = layers(strengths_each=[flux, u])
    return curve, 1e-9, abs(single - double - u).max() / abs(u).max()


def sphere_eigenvalue(kernel, value, device):
    """For a harmonic of degree 3."""
    sphere = kg.Surface.ellipsoid((1, 1, 1), 4, 8)
    harmonic = sphere.nodes.prod(axis=1)
    found = kg.LayerPotential(kernel, sphere, tolerance=1e-9, device=device)(harmonic, "average")
    return sphere, 1e-9, error_of(found, value * harmonic)


def spheroid_drag(device):
    spheroid = kg.Surface.ellipsoid((2, 1, 1), 2, 8)
    bound = kg.LayerPotential(kg.stokeslet(3), spheroid, tolerance=1e-7, device=device).bind(mu=1)
    velocity = np.tile([1.0, 0, 0], (len(spheroid.nodes), 1))
    force = solved(bound, spheroid.weights, velocity, 1e-7)[:, 0].sum()
    return spheroid, 1e-7, error_of(force / (6 * np.pi), SPHEROID_DRAG)


def cube_capacitance(device):
    cube = kg.Surface.from_triangles(CORNERS, FACES, 4).refined(7, toward="edges")
    bound = kg.LayerPotential(kg.laplace(3), cube, tolerance=1e-6, device=device).bind()
    charge = solved(bound, cube.weights, np.ones(len(cube.nodes)), 1e-6).sum()
    return cube, 1e-6, error_of(charge / (4 * np.pi), CUBE_CAPACITANCE)


def known(device):
    G, j, y = kg.laplace(3), spherical_jn(3, 2), spherical_yn(3, 2)
    sphere = {
        "Laplace's single layer": (G, 1 / 7),
        "Laplace's double layer": (G.double_layer(), -1 / 14),
        "Helmholtz's single layer, k = 2": (kg.helmholtz(3).subs(k=2), 2j * j * (j + 1j * y)),
    }
    cases = {
        "The unit square's capacity": (square_capacity,),
        "Green's identity on a starfish of 65 arms, worst node": (greens_identity,),
        **{
            f"The sphere's eigenvalue: {name}": (sphere_eigenvalue, *own)
            for name, own in sphere.items()
        },
        "The drag of a spheroid": (spheroid_drag,),
        "The unit cube's capacitance": (cube_capacitance,),
    }
    print(
        "| Case | Nodes | Tolerance | Error | First run, s | Again, s |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, case in cases.items():
        ((boundary, tolerance, error), first), (_, again) = (timed(*case, device) for _ in range(2))
        figures = (
            f"{len(boundary.nodes):,} | {tolerance:.0e} | {error:.1e} | {first:.1f} | {again:.2f}"
        )
        print(f"| {name} | {figures} |", flush=True)


def arrays_on(device):
    return __import__("cupy").asarray if device.startswith("cuda") else np.asarray


def product(device):
    curve, put = starfish(5, 0.3, panels=1000), arrays_on(device)
    ones, G = put(np.ones(len(curve.nodes))), kg.laplace(2)
    kind = "gpu" if device.startswith("cuda") else "cpu"
    for name, kernel in ("single", G), ("double", G.double_layer()):
        bound = kg.LayerPotential(kernel, curve, tolerance=1e-9, device=device).bind()
        data = {"source_normals": curve.normals} if name == "double" else {}
        plain = kg.P2P(kernel, device=device).bind(curve.nodes, curve.nodes, **data)
        if data:
            check_close(to_numpy(bound(ones)), -to_numpy(ones), 1e-9, "kernelgen")
        ours, peer = best_times([lambda f=f: f(ones) for f in (bound, plain)], kind, 2)
        print(f"{name} layer: {1e3 * ours:.2f} ms, P2P {1e3 * peer:.2f} ms, {peer / ours:.1f}x")


def cube_mesh(n):
    """12 n^2 triangles, with their normals outward."""
    a, b = np.meshgrid(*[np.linspace(0, 1, n + 1)] * 2, indexing="ij")
    cells = (np.arange(n)[:, None] * (n + 1) + np.arange(n)).reshape(-1, 1)
    halves = np.vstack([cells + np.array([0, n + 1, n + 2]), cells + np.array([0, n + 2, 1])])
    faces = [
        np.roll(np.stack([0 * a + side, a, b], -1), axis, -1).reshape(-1, 3)[halves[:, ::step]]
        for axis in range(3)
        for side, step in ((0, -1), (1, 1))
    ]
    vertices, places = np.unique(np.reshape(faces, (-1, 3)), axis=0, return_inverse=True)
    return vertices, places.reshape(-1, 3)


def bempp(device):
    vertices, triangles = cube_mesh(20)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "mesh.npz", vertices=vertices, triangles=triangles)
        python = os.environ.get("PEER_PYTHON", sys.executable)
        printed = subprocess.check_output([python, bempp_capacitance.__file__, path], text=True)
    value, *peer = map(float, printed.split()[-3:])
    peer_error = error_of(value, CUBE_CAPACITANCE)
    print(f"bempp-cl, {len(triangles)} triangles: error {peer_error:.1e}")
    print("  in float64 and float32: {:.2f} s and {:.2f} s".format(*peer))

    def capacitance(make):
        surface = make()
        bound = kg.LayerPotential(kg.laplace(3), surface, tolerance=1e-3, device=device).bind()
        return bempp_capacitance.total_charge(bound, surface.weights) / (4 * np.pi)

    surfaces = {
        "the same triangles": lambda: kg.Surface.from_triangles(vertices, triangles),
        "refined from 12": lambda: kg.Surface.from_triangles(CORNERS, FACES, 4).refined(
            3, toward="edges"
        ),
    }
    for name, make in surfaces.items():
        values, times = zip(*(timed(capacitance, make) for _ in range(7)), strict=True)
        error = error_of(values[0], CUBE_CAPACITANCE)
        assert error <= peer_error
        ratios = " and ".join(f"{each / min(times):.1f}x" for each in peer)
        print(f"kernelgen, {name}: {min(times):.2f} s, error {error:.1e}, {ratios}")


def sizes(device):
    """The memory is the peak of the host's arrays during `bind`, which on a CPU is all of it."""
    put, kind = arrays_on(device), "gpu" if device.startswith("cuda") else "cpu"
    families = {
        "Curve, double layer, 1e-9": (lambda n: starfish(5, 0.3, panels=n // 16), 1e-9),
        "Triangles, double layer, 1e-4": (
            lambda n: kg.Surface.from_triangles(*cube_mesh(round((n / 36) ** 0.5))),
            1e-4,
        ),
    }
    print(
        "| Case | Nodes | `bind`, s | Product, ms | Memory, MB | Error |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, (make, tolerance) in families.items():
        for n in 10**4, 10**5, 10**6:
            boundary = make(n)
            kernel = kg.laplace(boundary.nodes.shape[1]).double_layer()
            layer = kg.LayerPotential(kernel, boundary, tolerance=tolerance, device=device)
            layer.bind()
            tracemalloc.start()
            bound, seconds = timed(layer.bind)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            ones = put(np.ones(len(boundary.nodes)))
            error = error_of(to_numpy(bound(ones)), -to_numpy(ones))
            (each,) = best_times([lambda bound=bound, ones=ones: bound(ones)], kind, 0.5)
            figures = f"{seconds:.2f} | {1e3 * each:.1f} | {peak / 1e6:,.0f} | {error:.0e}"
            print(f"| {name} | {len(ones):,} | {figures} |", flush=True)
            del bound


if __name__ == "__main__":
    {"known": known, "product": product, "bempp": bempp, "sizes": sizes}[sys.argv[1]](sys.argv[2])
