"""Layer potentials to a tolerance on curves, against closed forms."""

import numpy as np
import pytest
from scipy.special import gamma, hankel1, ive, jv, kve
from support import CPU

import kernelgen as kg

G = kg.laplace(2)
GREEN = [G, G.double_layer()]
INSIDE = {"interior": 1, "exterior": 0, "average": 0.5}
CIRCLE = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), 12, 16)
WAVE = ((CIRCLE.nodes @ [1, 1j]) ** 3).real
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]


def error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def green(curve, targets, side, tolerance=1e-10, **options):
    """Green's formula for a harmonic polynomial, and that polynomial at the targets."""
    z = curve.nodes @ [1, 1j]
    flux = (2 * z * (curve.normals @ [1, 1j])).real
    layers = kg.LayerPotential(GREEN, curve, tolerance=tolerance, **options)
    single, double = layers(side=side, targets=targets, strengths_each=[flux, (z**2).real + 2])
    return single - double, ((z if targets is None else np.dot(targets, [1, 1j])) ** 2).real + 2


@pytest.mark.parametrize("tolerance", [1e-3, 1e-7, 1e-11])
def test_the_circles_eigenvalues(device, tolerance):
    layers = kg.LayerPotential(GREEN, CIRCLE, tolerance=tolerance, device=device)
    for side, sign in ("interior", -1), ("exterior", 1):
        single, double = layers(WAVE, side)
        assert error(single, WAVE / 6) < tolerance and error(double, sign * WAVE / 2) < tolerance
    assert abs(layers(WAVE, "average")[1]).max() < tolerance


def test_targets_at_any_distance_and_above_seams(device):
    heights = np.concatenate([10.0 ** -np.arange(1, 14), [0.5, 1]])
    for angle in 0, 0.1, np.pi / 6 + 1e-9:
        direction = [np.cos(angle), np.sin(angle)]
        found, u = green(CIRCLE, np.outer(1 - heights, direction), "exterior", device=device)
        assert abs(found - u).max() < 1e-10
        found, _ = green(CIRCLE, np.outer(1 + heights, direction), "interior", device=device)
        assert abs(found).max() < 1e-10


@pytest.mark.parametrize("side", INSIDE)
def test_targets_on_the_curve_take_the_side_asked_for(side):
    points = np.exp(1j * np.linspace(0, 1, 7)).view(float).reshape(-1, 2)
    for targets, most in (points, 1e-10), (points.astype("f4"), 1e-6):
        found, u = green(CIRCLE, targets, side)
        assert abs(found - INSIDE[side] * u).max() < most


@pytest.mark.parametrize("side", INSIDE)
@pytest.mark.parametrize("vertices", [SQUARE, [(0, 0), (1, 0), (1, 0.05)]])
def test_a_polygon_at_its_nodes_and_its_corners(vertices, side):
    polygon = kg.Curve.polygon(vertices)
    for targets in None, vertices:
        found, u = green(polygon, targets, side)
        assert abs(found - INSIDE[side] * u).max() < 1e-10


def test_the_squares_capacity_and_a_slits():
    slit = kg.Curve.polygon([(0, 0), (1, 0)], closed=False, tolerance=1e-10)
    for curve, expected, most in (
        (kg.Curve.polygon(SQUARE), 0.590170299508, 1e-9),
        (slit, 0.25, 1e-9),
    ):
        matrix = kg.LayerPotential(GREEN, curve, tolerance=1e-11).matrix()[0]
        charges = np.linalg.solve(matrix / curve.weights, np.ones(len(matrix)))
        assert np.exp(-2 * np.pi / charges.sum()) == pytest.approx(expected, rel=most)


def test_a_ring_has_a_hole():
    hole = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t) / 2, 12, 16).reversed()
    ring, points = kg.Curve.union([CIRCLE, hole]), [(0, 0), (0.5 + 1e-12, 0), (0, 0.8), (2, 0)]
    found, u = green(ring, points, "interior")
    assert np.allclose(found, u * [0, 1, 1, 0], 0, 1e-10)


def test_a_density_that_oscillates():
    circle = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), 100, 16)
    wave = ((circle.nodes @ [1, 1j]) ** 80).real
    for tolerance in 1e-4, 1e-6, 1e-8:
        single, _ = kg.LayerPotential(GREEN, circle, tolerance=tolerance)(wave)
        assert error(single, wave / 160) < tolerance


@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
@pytest.mark.parametrize("side", INSIDE)
def test_no_step_crosses_a_thin_wall(side, tolerance):
    wall = kg.Curve.polygon(np.array(SQUARE) * [1, 1e-7], tolerance=1e-2)
    for targets in None, [(0.3, 0), (0.5, 1e-7)]:
        found, u = green(wall, targets, side, tolerance)
        assert abs(found - INSIDE[side] * u).max() < 2 * tolerance


def test_float32_rounds_each_axis_by_itself():
    far = kg.Curve.from_function(lambda t: 1e5 + np.exp(2j * np.pi * t), 12, 16)
    _, double = kg.LayerPotential(GREEN, far)(np.ones(192), targets=np.float32([(1e5, 1.001)]))
    assert abs(double) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("factor", ["y1", "Max(x1 - 0.95, 0) * 20"])
def test_a_jump_whose_coefficient_vanishes_on_part_of_the_curve(factor):
    square = kg.Curve.polygon(SQUARE)
    layer, ones = kg.LayerPotential(factor * G.double_layer(), square), np.ones(len(square.nodes))
    inside, outside = (layer(ones, side, targets=[(0.3, 1)]) for side in ("interior", "exterior"))
    assert outside - inside == pytest.approx(1, 1e-6)


@pytest.mark.slow
def test_a_jump_with_a_short_screening_length():
    layer, lam = kg.LayerPotential(kg.yukawa(2).double_layer(), CIRCLE), 3000
    slope = (ive(2, lam) + ive(4, lam)) / 2
    assert error(layer(WAVE, "exterior", lam=lam), lam * slope * kve(3, lam) * WAVE) < 1e-6


@pytest.mark.slow
def test_a_periodic_kernel_with_an_image_close_by():
    kernel = kg.Kernel("log(sin(pi*d0/L)**2 + sinh(pi*d1/L)**2)", 2)
    layer, z = kg.LayerPotential(kernel, CIRCLE, tolerance=1e-10), CIRCLE.nodes @ [1, 1j]
    exact = 4 * np.pi * np.log(abs(np.sin(np.pi * z / 2.05)))
    assert error(layer(np.ones(192), L=2.05), exact) < 1e-10
    with pytest.raises(kg.InputError, match="Use more panels"):
        layer(np.ones(192), L=2.0001)


@pytest.mark.slow
def test_contains():
    ring = kg.Curve.union(
        [kg.Curve.polygon(4 * np.array(SQUARE) - 1), kg.Curve.polygon(SQUARE).reversed()]
    )
    points = [(0.5, 0.5), (0.5, 1e-12), (0.5, -1e-12), (1, 1), (2, 2), (3, 0), (4, 0)]
    assert ring.contains(points).tolist() == [0, 0, 1, 1, 1, 1, 0]
    assert ring.reversed().contains(points).tolist() == [1, 1, 0, 1, 0, 1, 1]


def test_the_hypersingular_operator(device):
    kernel = G.double_layer().normal_derivative()
    layer = kg.LayerPotential(kernel, CIRCLE, tolerance=1e-8, device=device)
    assert error(layer(WAVE), -1.5 * WAVE) < 1e-8
    radii = 1 - np.array([0, 1e-10, 1e-6, 1e-3, 0.5])
    normals = np.tile([np.cos(0.1), np.sin(0.1)], (5, 1))
    found = layer(WAVE, targets=radii[:, None] * normals, target_normals=normals)
    assert error(found, -1.5 * radii**2 * np.cos(0.3)) < 1e-8
    assert layer(WAVE, targets=[(1, 0)], target_normals=[(1, 0)]) == pytest.approx(-1.5, 1e-8)
    with pytest.warns(RuntimeWarning, match="rounding may cause errors"):
        layer(WAVE, targets=[(1 - 1e-12, 0)], target_normals=[(1, 0)])


@pytest.mark.slow
@pytest.mark.parametrize("k", [2.0, 60.0])
def test_short_waves_get_finer_rules(k):
    found = kg.LayerPotential(kg.helmholtz(2), CIRCLE, tolerance=1e-10)(WAVE, k=k)
    assert error(found, 0.5j * np.pi * jv(3, k) * hankel1(3, k) * WAVE) < 1e-10


def test_a_users_power_is_integrated_or_refused():
    layer = kg.LayerPotential(
        kg.Kernel("((x0 - y0)**2 + d1**2)**(-a/2)", 2), CIRCLE, tolerance=1e-9
    )
    ones = np.ones(len(WAVE))
    for a in -0.5, 0.5, 0.9:
        assert (
            error(layer(ones, a=a), ones * 2 * np.pi * gamma(1 - a) / gamma(1 - a / 2) ** 2) < 1e-9
        )
    for a in 0.97, 1, 1.5, 2, 3:
        with pytest.raises(kg.InputError, match=f"r\\^-{a}.* too singular"):
            layer(ones, a=a)
    assert layer(ones, targets=[(0, 0)], a=3) == pytest.approx(2 * np.pi, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("eps", [1e-2, 1e-7])
def test_a_kernel_with_a_length_far_below_the_panels(eps):
    layer = kg.LayerPotential(kg.Kernel("1/(r**2 + eps**2)", 2), CIRCLE, tolerance=1e-8)
    found = layer(np.ones(len(WAVE)), eps=eps)
    assert abs(found * eps * np.sqrt(4 + eps**2) / (2 * np.pi) - 1).max() < 1e-8


@pytest.mark.slow
def test_what_is_refused_at_a_corner():
    square = kg.Curve.polygon(SQUARE)
    for kernel in G.gradient(), G.double_layer().gradient():
        with pytest.raises(kg.InputError, match="target 1, which lies on a corner"):
            kg.LayerPotential(kernel, square)(
                np.ones(len(square.nodes)), targets=[(0.3, 0), (1, 1)]
            )


@pytest.mark.slow
def test_greens_identity_on_a_starfish(device):
    # Beside the tips of so many arms, the fits of the expansions take long on a small machine.
    arms = 9 if device == CPU else 65

    def starfish(t):
        return (1 + 0.8 * np.sin(2 * np.pi * arms * t)) * np.exp(2j * np.pi * t)

    curve = kg.Curve.from_function(starfish, order=16, tolerance=1e-10)
    found, u = green(curve, None, "interior", 1e-9, device=device)
    assert len(u) <= 250_000 and abs(found - u).max() < 1e-7


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((G, CIRCLE, 4), {"tolerance": 1e-6}, "pass tolerance= alone"),
        ((G, CIRCLE.upsampled(8)), {}, "up to 64 nodes"),
        ((G, CIRCLE, 1e-6), {}, "pass tolerance= alone"),
        ((kg.Kernel("r**-x0", 2), CIRCLE), {}, "varies from point to point"),
        ((G, CIRCLE), {"upsampling": 2}, "upsampling goes with order"),
        ((G, CIRCLE), {"tolerance": 1e-15}, "tolerance must be from"),
        ((G, CIRCLE), {"tolerance": 1e-9, "dtype": "float32"}, "float32 cannot hold"),
        ((kg.laplace(3), CIRCLE), {}, "a curve takes a Kernel in 2 dimensions"),
        (("1/r", CIRCLE), {}, "takes a Kernel"),
        ((kg.Kernel("Max(1 - r, 0)", 2), CIRCLE), {}, "a kink or a jump at Max"),
        ((G, kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), 2)), {}, "bends too sharply"),
    ],
)
def test_what_the_constructor_refuses(arguments, keywords, message):
    with pytest.raises(kg.KernelgenError, match=message):
        kg.LayerPotential(*arguments, **keywords)
