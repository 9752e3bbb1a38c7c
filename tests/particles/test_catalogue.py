"""Fluxes fix each kernel's sign and scale, which the residual of its equation cannot see."""

import numpy as np
import pytest
import sympy as sp
from support import assert_close, gaps, particles

import kernelgen as kg


def sphere(dim, radius):
    """Points, outward normals and weights."""
    angle = 2 * np.pi * np.arange(24) / 24
    ring = np.column_stack([np.cos(angle), np.sin(angle)])
    if dim == 2:
        return radius * ring, ring, np.full(24, 2 * np.pi * radius / 24)
    z, weights = np.polynomial.legendre.leggauss(12)
    normals = np.column_stack([np.kron(np.sqrt(1 - z * z)[:, None], ring), np.repeat(z, 24)])
    return radius * normals, normals, np.repeat(weights, 24) * 2 * np.pi * radius**2 / 24


def laplacian(G):
    return sum(G.diff(f"x{k}", f"x{k}") for k in range(G.dim))


@pytest.mark.parametrize("dim", [2, 3])
def test_scalar_kernels_have_unit_flux(dim):
    points, normals, weights = sphere(dim, 1e-6)
    kernels = [
        kg.laplace(dim),
        kg.helmholtz(dim),
        kg.yukawa(dim),
        kg.plummer(dim).subs(eps=1e-13),
        -laplacian(kg.biharmonic(dim)),
    ]
    slopes = kg.P2P([G.normal_derivative() for G in kernels])(
        points, np.zeros((1, dim)), target_normals=normals, k=2, lam=3
    )
    np.testing.assert_allclose([weights @ slope for slope in slopes], -1, rtol=1e-9)


@pytest.mark.parametrize("dim", [2, 3])
def test_point_forces_are_balanced_by_their_tractions(dim):
    (points, normals, weights), mu, nu = sphere(dim, 0.7), 1.7, 0.3
    force = np.arange(1.0, dim + 1)
    flow, pressure, solid = kg.P2P(
        [kg.stokeslet(dim).gradient(), kg.stokeslet_pressure(dim), kg.kelvin(dim).gradient()]
    )(points, np.zeros((1, dim)), [force], mu=mu, nu=nu)
    flow, solid = flow.reshape(-1, dim, dim), solid.reshape(-1, dim, dim)
    squeeze = -2 * mu * nu / (1 - 2 * nu) * np.trace(solid, axis1=1, axis2=2)
    assert abs(np.trace(flow, axis1=1, axis2=2)).max() < 1e-14
    for gradient, isotropic in ((flow, pressure[:, 0]), (solid, squeeze)):
        stress = mu * (gradient + gradient.transpose(0, 2, 1)) - isotropic[:, None, None] * np.eye(
            dim
        )
        assert_close(np.einsum("p,pij,pj->i", weights, stress, normals), -force)


@pytest.mark.parametrize("dim", [2, 3])
def test_the_stresslet_turns_a_constant_into_its_negative(dim):
    points, normals, weights = sphere(dim, 1)
    density = np.arange(1.0, dim + 1)
    inside, outside = kg.P2P(kg.stresslet(dim))(
        [[0.1] * dim, [5.0] * dim], points, np.outer(weights, density), source_normals=normals
    )
    np.testing.assert_allclose([inside, outside], [-density, 0 * density], atol=1e-9)


@pytest.mark.parametrize("dim", [2, 3])
def test_the_stresslet_and_its_pressure_obey_stokes(dim):
    d = sp.symbols(f"d:{dim}")
    explicit = {sp.Symbol("r"): sp.sqrt(sum(a * a for a in d))}
    u, p = (G(dim).expression.subs(explicit)[:, 0] for G in (kg.stresslet, kg.stresslet_pressure))
    residual = sp.Symbol("mu") * sum(u[1].diff(a, 2) for a in d) - p[0].diff(d[1])
    values = {symbol: 0.3 + 0.1 * k for k, symbol in enumerate(sp.ordered(residual.free_symbols))}
    assert abs(residual.subs(values)) < 1e-12


def test_closed_forms(device, dtype, random):
    x, y, q = particles(random, dtype=dtype)
    r = gaps(x, y)[1]
    s3, s5 = np.sqrt(3) * r / 0.7, np.sqrt(5) * r / 0.7
    expected = [
        np.exp(-r / 0.7),
        (1 + s3) * np.exp(-s3),
        (1 + s5 + s5**2 / 3) * np.exp(-s5),
        1 / (4 * np.pi * np.hypot(r, 0.1)),
        np.exp(-r) / (4 * np.pi * r),
        -r / (8 * np.pi),
    ]
    kernels = [
        *(kg.matern(3, s) for s in (0.5, sp.Rational(3, 2), 2.5)),
        kg.plummer(3),
        kg.yukawa(3),
        kg.biharmonic(3),
    ]
    results = kg.P2P(kernels, device=device)(x, y, q, length=0.7, eps=0.1, lam=1)
    for result, matrix in zip(results, expected, strict=True):
        assert_close(result, matrix @ q)


def test_two_unit_charges():
    points, G = [[0, 0, 0], [1, 0, 0]], kg.laplace(3)
    potential, gradient = kg.P2P([G, G.gradient()])(points, points, [1, 1])
    assert_close(4 * np.pi * potential, [1, 1])
    assert_close(4 * np.pi * gradient, [[1, 0, 0], [-1, 0, 0]])


def test_a_kernel_that_does_not_exist_is_refused():
    for attempt in (
        lambda: kg.stokeslet(4),
        lambda: kg.stresslet_pressure("3"),
        lambda: kg.matern(2, 0),
    ):
        with pytest.raises(kg.InputError):
            attempt()
