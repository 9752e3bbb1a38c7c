"""The geometry of curves. Nothing here builds a kernel."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.polynomial import legendre
from scipy.special import ellipe

import kernelgen as kg

from_function, polygon, union = kg.Curve.from_function, kg.Curve.polygon, kg.Curve.union
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]


def circle(t):
    return np.exp(2j * np.pi * t)


def disc(center, radius=1, **options):
    return from_function(lambda t: center + radius * circle(t), 10, **options)


def ellipse(t):
    return circle(t).real + 0.05j * circle(t).imag


def triangle(t):
    return np.interp(3 * t, range(4), [0, 4, 3j, 0])


def lengths(curve):
    return curve.weights.reshape(curve.panels, -1).sum(axis=1)


def area(curve):
    return curve.weights @ np.sum(curve.nodes * curve.normals, axis=1) / 2


def capacity(curve):
    """By collocation with log r, whose moments on a straight panel are Legendre functions."""
    (x, w), (fine, fine_weights) = legendre.leggauss(curve.order), legendre.leggauss(40)
    z, blocks = curve.nodes @ [1, 1j], []
    for start, end in curve._panels.corners @ [1, 1j]:
        s = (2 * z - start - end) / (end - start)
        moments = (
            np.log(abs(s[:, None] - fine)) * fine_weights @ legendre.legvander(fine, len(x) - 1)
        )
        u = s[is_near := abs(s - 1) + abs(s + 1) < 2.5]
        Q = [np.log((u + 1) / (u - 1)) / 2]
        for k in range(len(x)):
            Q.append(((2 * k + 1) * u * Q[k] - (k * Q[k - 1] if k else 1)) / (k + 1))
        near = [2 * Q[1] + np.log(u**2 - 1)]
        near += [2 * (Q[k + 1] - Q[k - 1]) / (2 * k + 1) for k in range(1, len(x))]
        moments[is_near] = np.real(near).T
        block = moments @ np.linalg.inv(legendre.legvander(x, len(x) - 1))
        blocks.append(block / w + np.log(abs(end - start) / 2))
    return np.exp(1 / np.linalg.solve(np.hstack(blocks), np.ones(len(z))).sum())


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_function(lambda t: (1 + 0.3 * np.cos(40 * np.pi * t)) * circle(t), 7),
        lambda: from_function(lambda t: np.exp(2j * 3.1416 * t), 2000),
        lambda: from_function(lambda t: circle(t).astype("c8")),
        lambda: from_function(ellipse, tolerance=1e-6),
        lambda: from_function(triangle, corners=[0, 1 / 3, 2 / 3]),
        lambda: polygon(np.add(SQUARE, 0.1), tolerance=1e-15),
    ],
)
def test_panels_meet_exactly(make):
    curve = make()
    panels, size = curve._panels, abs(curve.nodes).max()
    assert np.array_equal(panels.corners[:, 0], np.roll(panels.corners[:, 1], 1, axis=0))
    ends = panels.at(np.array([[-1.0], [1.0]])).positions
    assert abs(ends - panels.corners).max() < 2e-15 * size
    assert panels.terms == 2 or panels.terms % 4 == 0
    assert lengths(curve).min() > 5e-11 * size


@pytest.mark.parametrize(("order", "tolerance"), [(4, 1e-4), (8, 1e-10), (16, 1e-12)])
def test_adaptive_panels_resolve_the_normal(order, tolerance):
    curve = from_function(ellipse, 3, order, tolerance=tolerance)
    assert curve.weights.sum() == pytest.approx(4 * ellipe(1 - 0.05**2), rel=tolerance)
    coarse, fine = (legendre.legvander(legendre.leggauss(k * order)[0], order - 1) for k in (1, 3))
    normals = (curve.normals @ [1, 1j]).reshape(-1, order) @ (fine @ np.linalg.inv(coarse)).T
    exact = curve.upsampled(3).nodes @ [1, 1j / 0.05**2]
    assert abs(normals.ravel() - exact / abs(exact)).max() < 2 * tolerance
    assert abs(np.log(lengths(curve) / np.roll(lengths(curve), 1))).max() < np.log(3)


@pytest.mark.slow
def test_a_starfish_of_65_arms():
    curve = from_function(
        lambda t: (1 + 0.8 * np.sin(130 * np.pi * t)) * circle(t), order=16, tolerance=1e-10
    )
    assert len(curve.nodes) < 80_000
    assert area(curve) == pytest.approx(1.32 * np.pi, rel=1e-11)


@pytest.mark.parametrize(
    ("f", "noise"),
    [
        (lambda t: circle(t).astype("c8"), 1e-7),
        (lambda t: circle(t.astype("f4")).astype("c16"), 1e-6),
        (lambda t: np.round(circle(t), 9), 1e-9),
        (circle, 1e-15),
    ],
)
def test_refinement_stops_at_the_noise(f, noise):
    curve = from_function(f, tolerance=1e-16)
    assert curve.panels <= 80
    assert abs(curve.normals - curve.nodes).max() < 1e3 * noise


def test_a_gap_is_refined_where_it_narrows():
    pair = union([disc(-1.00005, tolerance=1e-8), disc(1.00005, tolerance=1e-8)])
    # The charge on two discs gathers within sqrt(gap * radius) of the neck.
    assert 1e-3 < lengths(pair).min() < 1e-2
    assert union([disc(-1.00005), disc(1.00005)]).panels == 20
    assert polygon([0, 1, 1 + 1e-5j, 1e-5j]).panels < 300


@pytest.mark.parametrize("tolerance", [None, 1e-10])
def test_declared_corners(tolerance):
    curve = from_function(triangle, tolerance=tolerance, corners=[1 / 3, 2 / 3, 1])
    assert (curve.weights.sum(), area(curve)) == pytest.approx((12, 6), rel=1e-13)
    assert lengths(curve).min() < 1e-5
    slanted = curve.nodes.min(axis=1) > 1e-13
    assert abs(curve.normals[slanted] - [0.6, 0.8]).max() < 1e-12


def test_a_declared_cusp():
    def cardioid(t):
        return (1 - circle(t).real) * circle(t)

    curve = from_function(cardioid, tolerance=1e-10, corners=[0])
    assert (curve.weights.sum(), area(curve)) == pytest.approx((8, 1.5 * np.pi), rel=1e-11)


def test_the_refusal_of_a_corner_has_a_cure_that_works():
    with pytest.raises(kg.InputError, match=r"90 degrees at t = 0, near \(0, 0\)") as refusal:
        from_function(triangle, tolerance=1e-10)
    corners = eval(str(refusal.value).partition("corners=")[2].partition(", or")[0])
    assert corners == pytest.approx([0, 1 / 3, 2 / 3], abs=1e-10)
    assert area(from_function(triangle, tolerance=1e-10, corners=corners)) == pytest.approx(6)
    assert "t = 0.6667, near (0, 3)" in from_function(triangle, corners=[0, 1 / 3])._flaw


@pytest.mark.parametrize(
    ("vertices", "closed", "expected"),
    [(SQUARE, True, math.gamma(0.25) ** 2 / (4 * np.pi**1.5)), (SQUARE[:2], False, 0.25)],
)
def test_grading_keeps_the_tolerance(vertices, closed, expected):
    curve = polygon(vertices, tolerance=1e-8, closed=closed)
    assert abs(capacity(curve) - expected) < 1e-9


@pytest.mark.parametrize(
    "vertices",
    [SQUARE, SQUARE[::-1], [*SQUARE, (0, 0)], [0, 0.3, 1, 1, 1 + 1j, 1j], np.array(SQUARE, "f4")],
)
def test_a_polygon_however_it_is_written(vertices):
    curve = polygon(vertices)
    assert (curve.weights.sum(), area(curve)) == pytest.approx((4, 1), rel=1e-14)
    assert curve._panels.terms == 2 and curve.panels < 140 and not curve.curvature.any()


def test_a_polygon_of_many_blunt_corners_is_graded_little():
    curve = polygon(circle(np.arange(1001) / 1000))
    assert curve.panels <= 6000
    assert area(curve) == pytest.approx(500 * np.sin(np.pi / 500), rel=1e-13)


@pytest.mark.parametrize("way", [1, -1])
def test_an_arc_has_its_normal_to_the_right(way):
    arc = from_function(lambda t: circle(way * t / 2), closed=False)
    assert arc.weights.sum() == pytest.approx(np.pi, rel=1e-13)
    assert abs(arc.normals - way * arc.nodes).max() < 1e-11
    assert abs(arc.curvature - way).max() < 1e-8
    assert lengths(arc)[[0, -1]].max() < 1e-6
    with pytest.raises(kg.InputError, match="no inside"):
        union([arc, disc(5)]).contains([[0, 0]])


@pytest.mark.parametrize("way", [1, -1])
def test_tangents_and_curvature_follow_the_normals(way):
    curve = from_function(lambda t: 2 * circle(way * t).real + 1j * circle(way * t).imag)
    x, y = curve.nodes.T
    tangents = np.column_stack([-2 * y, x / 2])
    speeds = np.linalg.norm(tangents, axis=1)
    for each, sign in (curve, 1), (curve.reversed(), -1), (curve.reversed().reversed(), 1):
        assert np.array_equal(each.nodes, curve.nodes)
        assert np.array_equal(each.normals, sign * curve.normals)
        assert abs(each.tangents - sign * tangents / speeds[:, None]).max() < 1e-11
        assert abs(each.curvature - sign * 2 / speeds**3).max() < 1e-8


def test_a_union_with_a_hole_and_an_island():
    frame = polygon(8 * np.array(SQUARE) - 4, order=4)
    whole = union([union([frame, disc(0, 2, order=10).reversed()]), disc(0)])
    assert whole.order == 10
    assert area(whole) == pytest.approx(64 - 3 * np.pi, rel=1e-13)
    assert np.bincount(whole.parts, whole.weights) == pytest.approx([32, 4 * np.pi, 2 * np.pi])
    for again in pickle.loads(pickle.dumps(whole)), copy.deepcopy(whole):
        assert np.array_equal(again.upsampled(2).normals, whole.upsampled(2).normals)
        assert np.array_equal(again.parts, whole.parts)


def test_expansion_centres_keep_to_their_side_of_a_ring():
    ring = union([disc(0), disc(0, 0.9, tolerance=1e-8).reversed()])
    for side in "interior", "exterior":
        radii = np.linalg.norm(ring.centers(side), axis=1)
        assert (((radii > 0.9) & (radii < 1)) == (side == "interior")).all()
    for curve in polygon(SQUARE), from_function(lambda t: t + 0j, closed=False):
        with pytest.raises(kg.InputError, match="tolerance= in the place of order="):
            curve.centers("interior")


def test_a_curve_from_legendre_coefficients():
    x = legendre.leggauss(16)[0]
    points = circle(-(np.arange(8)[:, None] + (x + 1) / 2) / 8)
    shape = legendre.legfit(x, points.T, 15).T
    curve = kg.Curve(shape, 6)
    assert abs(curve.normals - curve.nodes).max() < 1e-12
    assert area(kg.Curve(np.vstack([shape, shape + 3 * np.eye(16)[0]]), 6)) == pytest.approx(
        2 * np.pi
    )


def test_equal_steps_still_make_a_curve_that_is_thin_or_touches_itself():
    assert from_function(lambda t: circle(t).real + 1e-4j * circle(t).imag, 3)._flaw is None
    pinched = from_function(lambda t: circle(t).real + 1j * circle(t).imag * circle(t).real ** 2)
    assert area(pinched) == pytest.approx(np.pi / 4)
    assert "touches itself near (0, 0)" in pinched._flaw


def three_lobes(t):
    x, y = circle(t).real, circle(t).imag
    return x, y * (x**2 - 0.04)


REFUSALS = [
    (lambda: from_function(three_lobes), r"crosses itself near \(-?0.2, 0\)"),
    (lambda: from_function(three_lobes, tolerance=1e-6), r"crosses itself near \(-?0.2, 0\)"),
    (lambda: from_function(circle, closed=False), r"touches itself near \(1, 0\)"),
    (lambda: from_function(lambda t: circle(0.999 * t), tolerance=1e-8), "closed=False"),
    (
        lambda: from_function(lambda t: circle(t) * (1 + (t > 0.3) * (t < 0.6)), tolerance=1e-8),
        "jumps near t = 0.3",
    ),
    (lambda: from_function(circle, order=1, tolerance=1e-10), "1,000,000 panels"),
    (lambda: from_function(lambda t: np.round(circle(t * 1e3), 3), tolerance=1e-8), "noisy"),
    (lambda: from_function(circle, tolerance=0), "between 0 and 1"),
    (lambda: from_function(circle, corners=[np.pi]), "values of t from 0 to 1"),
    (lambda: polygon([0, 1, 1j, 1 + 1j]), r"crosses itself near \(0.5, 0.5\)"),
    (lambda: polygon([0, 2, 2 + 1j, 1, 1j]), r"itself near \(1, 0\)"),
    (lambda: polygon([0j, 2, 1], closed=False), "touches itself"),
    (lambda: polygon([0j, 1, 0]), "3 or more"),
    (lambda: polygon(np.ones((2, 5))), r"shape \(n, 2\)"),
    (lambda: polygon([0, 1j, np.nan]), "vertex 2"),
    (lambda: union([disc(0), disc(1)]), r"0 and 1 of the union cross near \(0.5, -?0.866\)"),
    (lambda: union([disc(0), disc(1.2 + 1.6j)]), r"touch near \(0.6, 0.8\)"),
    (lambda: union([disc(0, 0.99999), disc(0)]), r"0 .* inside curve 1.*hole.reversed\(\)"),
    (lambda: union([disc(0), disc(3).reversed()]), r"side by side.*reversed\(\)"),
    (lambda: union(disc(0)), "a list"),
]


@pytest.mark.parametrize(("make", "message"), REFUSALS)
def test_refusals(make, message):
    with pytest.raises(kg.InputError, match=message):
        make()
