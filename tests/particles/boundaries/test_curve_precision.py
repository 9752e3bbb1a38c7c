"""Curves and targets that come in single precision, and curves with corners."""

import numpy as np
import pytest

import kernelgen as kg

DOUBLE_LAYER = kg.laplace(2).double_layer()


def circle(t):
    return np.exp(2j * np.pi * t)


@pytest.mark.parametrize("centre", [0, 1, 30j])
def test_float32_targets_on_the_curve_take_the_side_asked_for(centre):
    curve = kg.Curve.from_function(lambda t: centre + circle(t), order=10)
    layer, nodes = kg.LayerPotential(DOUBLE_LAYER, curve, 8), curve.nodes.astype("f4")
    for side, expected in [("interior", -1), ("exterior", 0), ("average", -0.5)]:
        for targets in nodes, tuple(nodes.T):
            assert abs(layer(np.ones(400), side, targets=targets) - expected).max() < 1e-9


def test_targets_that_their_type_resolves_keep_their_own_side():
    curve = kg.Curve.from_function(circle, order=10)
    layer = kg.LayerPotential(DOUBLE_LAYER, curve, 8)
    for targets in (1 + 1e-10) * curve.nodes, ((1 + 3e-6) * curve.nodes).astype("f4"):
        assert abs(layer(np.ones(400), targets=targets)).max() < 1e-9


@pytest.mark.parametrize("panels", [40, 1000])
def test_a_curve_that_is_given_in_float32(panels):
    curve = kg.Curve.from_function(lambda t: circle(t.astype("f4")).astype("c8"), panels)
    assert abs(curve.normals - curve.nodes).max() < 1e-6 * panels
    exact = kg.Curve.from_function(circle, 7).nodes
    u = kg.LayerPotential(DOUBLE_LAYER, curve, 8)(np.ones(8 * panels), targets=exact)
    assert abs(u + 1).max() < 1e-2


def square(t):
    corners = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1 + 1j])
    return np.interp(4 * t, range(5), corners)


@pytest.mark.parametrize("panels", [40, 41, 400])
def test_a_square_is_told_of_its_corner(panels):
    curve = kg.Curve.from_function(square, panels)
    assert curve.weights.sum() == pytest.approx(8, rel=1e-2)
    place = r"corner of 90 degrees at t = (0|0.25|0.5|0.75), near \(-?1, -?1\)"
    with pytest.raises(kg.InputError, match=place):
        kg.LayerPotential(DOUBLE_LAYER, curve, 8)


def test_a_smooth_curve_that_is_too_thin_is_told_to_use_more_panels():
    curve = kg.Curve.from_function(lambda t: circle(t).real + 0.01j * circle(t).imag, 8)
    with pytest.raises(kg.InputError, match="use more"):
        kg.LayerPotential(DOUBLE_LAYER, curve, 8)
