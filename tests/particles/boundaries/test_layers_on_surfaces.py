"""Layer potentials on surfaces, against closed forms."""

import itertools

import numpy as np
import pytest
from scipy.sparse.linalg import gmres
from scipy.spatial import ConvexHull
from scipy.special import spherical_jn, spherical_yn

import kernelgen as kg

G = kg.laplace(3)
GREEN = [G, G.double_layer()]
INSIDE = {"interior": 1, "exterior": 0, "average": 0.5}
VERTICES = np.array([*itertools.product([0.0, 1.0], repeat=3)])
TRIANGLES = ConvexHull(VERTICES).simplices
SLOPE = np.array([1.0, 2, 3])


def error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def box(sides=1):
    """Turned, so that no coordinate is exact."""
    turn = np.linalg.qr(np.random.default_rng(0).random((3, 3)))[0]
    return kg.Surface.from_triangles(VERTICES * sides @ turn, TRIANGLES), turn


def green(surface, targets, side, tolerance, kernels=GREEN, **options):
    """Green's formula for a linear function, which flat triangles of order 2 hold exactly."""
    layers = kg.LayerPotential(kernels, surface, tolerance=tolerance, **options)
    each = [surface.normals @ SLOPE, surface.nodes @ SLOPE + 5]
    single, double = layers(side=side, targets=targets, strengths_each=each)
    return single - double


@pytest.mark.parametrize("tolerance", [1e-3, 1e-10])
@pytest.mark.parametrize("sides", [1, (1, 1e-3, 0.05)])
def test_greens_identity_on_fat_and_thin_triangles(device, sides, tolerance):
    surface = box(sides)[0].refined(2)
    u = surface.nodes @ SLOPE + 5
    for side, inside in INSIDE.items():
        found = green(surface, None, side, tolerance, device=device)
        assert np.linalg.norm(found - inside * u) < tolerance * np.linalg.norm(u)


def test_targets_near_faces_edges_and_corners(device):
    surface, turn = box()
    for e in 0.1, 1e-4, 1e-7:
        points = np.array([(e, e, e), (0.2, e, e), (0.5, 0.5, e), (0.1, 0.3, e)])
        found = green(surface, points @ turn, "exterior", 1e-8, device=device)
        assert error(found, points @ turn @ SLOPE + 5) < 1e-8
        outside = points * [1, 1, -1] @ turn
        assert abs(green(surface, outside, "interior", 1e-8, device=device)).max() < 5e-8


@pytest.mark.parametrize("side", INSIDE)
def test_targets_on_the_vertices_and_edges_of_a_saddle(side):
    ring = np.column_stack(
        [np.cos(a := np.pi * np.arange(8) / 4), np.sin(a), (-1.0) ** np.arange(8)]
    )
    vertices = np.vstack([ring, [(0, 0, 0.1), (0, 0, -3)]])
    surface = kg.Surface.from_triangles(
        vertices, [(k, (k + 1) % 8, apex) for k in range(8) for apex in (8, 9)]
    )
    points = np.vstack([vertices, (ring + vertices[8]) / 2])
    found = green(surface, points, side, 1e-6)
    assert abs(found - INSIDE[side] * (points @ SLOPE + 5)).max() < 5e-6
    with pytest.warns(RuntimeWarning, match="seam"):
        green(surface, points, side, 1e-10)


@pytest.mark.slow
def test_the_gradients_of_both_layers(device):
    surface, kernels = box()[0].refined(1), [kernel.gradient() for kernel in GREEN]
    for side in "interior", "exterior":
        found = green(surface, None, side, 1e-7, kernels, device=device)
        assert abs(found - INSIDE[side] * SLOPE).max() < 3e-7


@pytest.mark.slow
@pytest.mark.parametrize("thickness", [1e-3, 3e-4])
def test_the_gradients_in_a_thin_wall(thickness):
    (surface, turn), kernels = box((1, 1, thickness)), [kernel.gradient() for kernel in GREEN]
    points = np.array([(0.3, 0.2, 0.5), (0.3, 0.2, 0.01), (0.3, 0.2, 0), (0.4, 0.4, 1)])
    for targets in points * [1, 1, thickness] @ turn, None:
        assert abs(green(surface, targets, "interior", 1e-5, kernels) - SLOPE).max() < 3e-5


def test_no_step_crosses_a_narrow_gap():
    vertices = np.vstack([VERTICES, VERTICES + np.array([1 + 1e-9, 0.3, 0.2])])
    cubes = kg.Surface.from_triangles(vertices, np.vstack([TRIANGLES, TRIANGLES + 8]))
    assert abs(green(cubes, None, "exterior", 1e-3)).max() < 5e-3


@pytest.mark.slow
def test_stokes_flow_and_its_gradient(device):
    """A linear flow of no divergence has a constant stress."""
    surface, shear = box()[0].refined(1), np.array([[1.0, 2, 0], [0, -3, 1], [1, 0, 2]])
    kernels = [kg.stokeslet(3), kg.stresslet(3)]
    kernels += [kernel.diff("x0") for kernel in kernels]
    each = [surface.normals @ (shear + shear.T), surface.nodes @ shear.T] * 2
    layers = kg.LayerPotential(kernels, surface, tolerance=1e-6, device=device)
    single, double, *slopes = layers(strengths_each=each, mu=1)
    assert error(single - double, each[1]) < 1e-6
    assert abs(slopes[0] - slopes[1] - shear[:, 0]).max() < 3e-6


@pytest.mark.slow
def test_the_spheres_eigenvalues(device):
    sphere, H, k = kg.Surface.ellipsoid((1, 1, 1), 2, 12), kg.helmholtz(3), 1.5
    harmonic = sphere.nodes[:, 0] * sphere.nodes[:, 2]
    layers = kg.LayerPotential([*GREEN, H], sphere, tolerance=1e-9, device=device)
    j, y = spherical_jn(2, k), spherical_yn(2, k)
    eigenvalues = 1 / 5, 1 / 2 - 1 / 10, 1j * k * j * (j + 1j * y)
    results = layers(harmonic, "exterior", targets=sphere.nodes[::17], k=k)
    for found, value in zip(results, eigenvalues, strict=True):
        assert error(found, value * harmonic[::17]) < 1e-8


def test_a_users_formula_with_data_on_curved_patches(device):
    sphere = kg.Surface.ellipsoid((1, 1, 1), 2, 4)
    kernel = kg.Kernel("a * m / r**1.5", 3, source_data={"m": 1}, target_data={"a": 1})
    layer, ones = kg.LayerPotential(kernel, sphere, tolerance=1e-7, device=device), np.ones(384)
    a = sphere.nodes[:, 1]
    assert error(layer(ones, m=2j * ones, a=a), 2j * a * 4 * np.pi * np.sqrt(2)) < 1e-7
    # Data and density are interpolated alike.
    z = sphere.nodes[:, 2] + 0j
    assert error(layer(ones, m=z, a=a), layer(z.real, m=ones + 0j, a=a)) < 1e-7


@pytest.mark.slow
def test_the_cubes_capacitance():
    cube = kg.Surface.from_triangles(VERTICES, TRIANGLES).refined(4, toward="edges")
    single = kg.LayerPotential(G, cube, tolerance=1e-4).as_linear_operator()
    density, _ = gmres(single, np.ones(len(cube.nodes)), rtol=1e-4, restart=100)
    assert cube.weights @ density / (4 * np.pi) == pytest.approx(0.66067815, abs=5e-4)


def test_a_surface_takes_no_order():
    with pytest.raises(kg.InputError, match="pass tolerance="):
        kg.LayerPotential(G, box()[0], 4)
