"""Surfaces have the areas and volumes of closed forms, and refuse what is no surface."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy.spatial import ConvexHull

import kernelgen as kg
from kernelgen import Surface

CORNERS = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
#: Wound at random.
FACES = ConvexHull(CORNERS).simplices
SQUARE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], [(0, 1, 2), (0, 2, 3)]


def cube(order=2):
    return Surface.from_triangles(CORNERS, FACES, order)


def cubes(*placed):
    """The mesh of cubes, each given by its side and its lowest corner."""
    vertices = np.vstack([side * CORNERS + corner for side, corner in placed])
    return vertices, np.vstack([FACES + 8 * k for k in range(len(placed))])


def volumes(surface):
    heights = (surface.nodes * surface.normals).sum(axis=1)
    return np.bincount(surface.parts, surface.weights * heights) / 3


def corners_of(surface):
    vertices, triangles = surface.triangulated()
    return vertices[triangles]


def longest_sides(surface):
    corners = corners_of(surface)
    return np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)


def torus(u, v, tube=1.0):
    radius = 2 + tube * np.cos(2 * np.pi * v)
    x, y = radius * np.cos(2 * np.pi * u), radius * np.sin(2 * np.pi * u)
    return x, y, tube * np.sin(2 * np.pi * v)


def prism(sides):
    rim = np.exp(2j * np.pi * np.arange(sides) / sides)
    vertices = np.vstack([np.c_[rim.real, rim.imag, np.full(sides, z)] for z in (0, 4)])
    return Surface.from_triangles(vertices, ConvexHull(vertices).simplices, 1)


@pytest.mark.parametrize("order", [1, 2, 5, 8])
def test_triangles_keep_their_order_and_integrate_polynomials(order):
    surface = cube(order)
    assert surface.nodes.shape == (12 * order * (order + 1) // 2, 3)
    moments = (surface.weights[:, None] * surface.nodes).reshape(12, -1, 3).sum(axis=1)
    np.testing.assert_allclose(2 * moments, CORNERS[FACES].mean(axis=1), atol=1e-14)
    flux = surface.weights @ (surface.nodes[:, 0] ** order * surface.normals[:, 0])
    assert flux == pytest.approx(1)


def test_normals_point_out_of_bodies_and_into_cavities():
    mesh = cubes((1, (20, 0, 0)), (7, 0), (3, 2), (5, 1))
    for triangles in (mesh[1], mesh[1][:, ::-1]):
        np.testing.assert_allclose(
            volumes(Surface.from_triangles(mesh[0], triangles)), [1, 343, 27, -125]
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vertices_that_differ_by_rounding_are_merged(dtype):
    soup = (CORNERS[FACES].reshape(-1, 3) + 1).astype(dtype)
    soup[::2] = np.nextafter(soup[::2], dtype(9))
    surface = Surface.from_triangles(soup, np.arange(36).reshape(-1, 3))
    assert volumes(surface) == pytest.approx([1], rel=1e-5)
    assert surface._epsilon == np.finfo(dtype).eps


def test_open_pieces_keep_their_winding_and_stay_apart():
    vertices, triangles = map(np.array, SQUARE)
    mesh = np.vstack([vertices, vertices + np.array([0, 0, 1e-9])]), [*triangles, *(7 - triangles)]
    plates = Surface.from_triangles(*mesh, closed=False)
    np.testing.assert_allclose(plates.normals[:, 2], 1 - 2 * plates.parts)
    assert repr(plates) == "<open Surface of 4 triangles of 3 nodes in 2 parts, with an area of 2>"
    with pytest.raises(kg.InputError, match="no inside"):
        plates.contains([[0, 0, 0]])


def moebius():
    t = 2 * np.pi * np.arange(5) / 5
    vertices = np.c_[np.cos(t), np.sin(t), np.sin(2 * t)]
    return vertices, (np.arange(5)[:, None] + np.arange(3)) % 5


@pytest.mark.parametrize(
    ("mesh", "message"),
    [
        (SQUARE, r"hole: triangle 0 .* from \(1, 0, 0\) to \(1, 1, 0\).*closed=False"),
        ((CORNERS, [*FACES, FACES[3, ::-1]]), r"triangle 12, near \(.*repeats triangle 3"),
        ((CORNERS, [(0, 1, 2), (2, 1, 0)]), "triangle 1, .*repeats triangle 0"),
        ((CORNERS, [*FACES, (0, 0, 1)]), "triangle 12, .* degenerate"),
        (([(0, 0, 0), (1, 1, 1), (3, 3, 3)], [(0, 1, 2)]), "triangle 0, .* degenerate"),
        (cubes((1, 0), (1, (1, 1, 0))), r"triangles \d+, \d+, \d+ and \d+ share .*non-manifold"),
        (cubes((1, 0), (1, 0.7)), r"crosses .* triangle \d+"),
        (cubes((4, 0), (1, (1, 1, 3.9))), "crosses"),
        ((SQUARE[0], [*SQUARE[1], (0, 1, 3), (1, 2, 3)]), "no volume"),
        ((CORNERS, FACES + 1), "vertex 8, .*subtract 1"),
        ((CORNERS, FACES - 1), "vertex -1"),
        ((CORNERS, FACES * 1.0), "integers"),
        (
            (np.vstack([CORNERS[:7], [np.nan] * 3]), FACES),
            r"triangle \d+ has the vertex 7 .*finite",
        ),
        ((CORNERS.T, FACES), r"shape \(3, 8\)"),
        ((CORNERS, [(0, 1, 2), (0, 1)]), "triangles must"),
        ((CORNERS * 1e-90, FACES), "choose units"),
    ],
)
def test_a_bad_mesh_is_refused_with_the_place(mesh, message):
    with pytest.raises(kg.InputError, match=message):
        Surface.from_triangles(*mesh)


def test_a_one_sided_strip_is_refused():
    with pytest.raises(kg.InputError, match=r"triangle \d, near .*Moebius"):
        Surface.from_triangles(*moebius(), closed=False)


def test_a_sphere_is_exact_and_a_spheroid_has_its_area():
    sphere = Surface.ellipsoid((1, 1, 1))
    np.testing.assert_allclose(sphere.normals, sphere.nodes, rtol=0, atol=1e-11)
    spheroid, e = Surface.ellipsoid((2, 1, 1), center=(5, 0, 1)), np.sqrt(3) / 2
    area = 2 * np.pi * (1 + 2 * np.arcsin(e) / e)
    assert spheroid.weights.sum() == pytest.approx(area, rel=1e-10)
    np.testing.assert_allclose(spheroid.weights @ spheroid.nodes / area, (5, 0, 1), atol=1e-9)


@pytest.mark.parametrize(
    "f",
    [
        torus,
        lambda u, v: torus(v, u),
        lambda u, v: np.stack(torus(-u, v), axis=-1),
        lambda u, v: torus(math.fsum([u]), v),
    ],
)
def test_a_torus_has_its_area_and_volume_whichever_way_it_runs(f):
    surface = Surface.from_function(f, (4, 3), order=10)
    assert surface.weights.sum() == pytest.approx(8 * np.pi**2, rel=1e-12)
    assert volumes(surface) == pytest.approx([4 * np.pi**2], rel=1e-12)


def test_a_function_in_single_precision_gets_few_terms():
    surface = Surface.from_function(lambda u, v: np.float32(torus(u, v)))
    assert surface._panels.terms == 8
    assert volumes(surface) == pytest.approx([4 * np.pi**2], rel=1e-5)


def test_patches_share_their_corners_to_the_bit():
    ball, ring = Surface.ellipsoid((3, 2, 1), 3, 2), Surface.from_function(torus, (5, 3), 2)
    for surface, euler in ((ball, 2), (ball.refined(), 2), (ring, 0), (ring.refined(2), 0)):
        panels = surface._panels
        assert len(np.unique(panels.corners.reshape(-1, 3), axis=0)) == len(panels) + euler
        at_corners = panels.at(np.array(panels.element.corners, float)).positions
        np.testing.assert_allclose(at_corners, panels.corners, rtol=0, atol=1e-14)
        assert panels.terms % 4 == 0


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda u, v: torus(u / 2, v), r"does not close: f\(0, v\)"),
        (lambda u, v: torus(u, v / (2 * np.pi)), r"does not close: f\(u, 0\)"),
        (lambda u, v: torus(2 * u, v), "covers itself"),
        (lambda u, v: torus(u, v, tube=0), "stands still"),
        (lambda u, v: torus(u, v, tube=2.9), "stands still or folds back"),
        (lambda u, v: torus(u, v, 1 + abs(np.sin(np.pi * (u - 0.3))) / 2), "not smooth near"),
        (lambda u, v: (1, 2, 3), "must give real"),
        (lambda u, v: (u, v), "must give real"),
        (lambda u, v: (u, v, np.nan), "not finite"),
        ("torus", "function"),
    ],
)
def test_a_bad_function_is_refused(f, message):
    with pytest.raises(kg.InputError, match=message):
        Surface.from_function(f, (7, 4))


@pytest.mark.parametrize(
    "options", [{}, {"levels": 3, "toward": "edges"}, {"size": 0.4}, {"size": 1, "levels": 1}]
)
def test_refinement_keeps_the_shape_the_normals_and_the_parts(options):
    fine = Surface.from_triangles(*cubes((3, 0), (1, 1))).refined(**options)
    np.testing.assert_allclose(volumes(fine), [27, -1])
    np.testing.assert_allclose(np.bincount(fine.parts, fine.weights), [54, 6])
    assert (np.diff(fine.parts) >= 0).all()


def test_grading_halves_the_layer_at_each_edge_and_corner():
    plate = Surface.from_triangles(*SQUARE, order=1, closed=False)
    fine = pickle.loads(pickle.dumps(plate.refined(4, toward="edges"))).refined(3, toward="edges")
    assert sorted(fine.nodes.tolist()) == sorted(plate.refined(7, toward="edges").nodes.tolist())
    corners = corners_of(fine)[..., :2]
    to_sides = np.minimum(corners, 1 - corners)
    for distances in (to_sides.min(axis=2), to_sides.max(axis=2)):
        assert distances[distances.min(axis=1) == 0].max() == 2.0**-7
    assert fine.panels < 1200
    assert (longest_sides(fine) ** 2 / (2 * fine.weights)).max() < 40


def test_the_facets_of_a_cylinder_are_not_edges():
    def in_the_middle(surface):
        return (abs(surface.nodes[:, 2] - 2) < 0.9).sum()

    for sides, is_sharp in ((12, False), (8, True)):
        coarse = prism(sides).refined(2)
        grown = in_the_middle(coarse.refined(2, toward="edges")) > in_the_middle(coarse)
        assert grown == is_sharp


@pytest.mark.parametrize("apex", [0, 0.3, 1.4])
def test_a_thin_triangle_is_cut_into_few_short_ones(apex):
    vertices = [(0, 0, 0), (1, 0, 0), (apex, 1e-3, 0)]
    fine = Surface.from_triangles(vertices, [(0, 1, 2)], 1, closed=False).refined(size=0.01)
    assert longest_sides(fine).max() <= 0.01
    assert fine.panels < 300 * max(apex, 1)
    assert fine.weights @ fine.normals == pytest.approx([0, 0, 5e-4])


def test_a_union_keeps_its_members_normals():
    outer, inner = Surface.ellipsoid((3, 3, 3), 2), Surface.ellipsoid((1, 1, 2), 3)
    hollow = Surface.union([outer, inner.reversed()])
    np.testing.assert_allclose(hollow.nodes, np.vstack([outer.nodes, inner.nodes]), atol=1e-14)
    for surface in (hollow, hollow.refined()):
        np.testing.assert_allclose(volumes(surface), [36 * np.pi, -8 * np.pi / 3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cube(9), "order must be from 1 to 8"),
        (lambda: cube().refined(12), "too large"),
        (lambda: cube().refined(size=1e-300), "too large"),
        (lambda: cube().refined(size=np.nan), "positive length"),
        (lambda: cube().refined(toward="corners"), "'edges'"),
        (lambda: cube().triangulated(np.ones((3, 36))), "36 nodes.*transpose"),
        (lambda: Surface.ellipsoid((1, 1, 1), 1).refined(size=1), "flat triangles"),
        (lambda: Surface.ellipsoid((1, 1, 1), 1000), "too large"),
        (lambda: Surface.ellipsoid((1, 0, 1)), "positive"),
        (lambda: Surface.ellipsoid(1), "three finite"),
        (lambda: Surface.from_function(torus, 16), "two counts"),
        (lambda: Surface.union([]), "one or more"),
        (lambda: Surface.union([cube(2), cube(3)]), "one order"),
        (lambda: Surface.union([cube(), Surface.ellipsoid((5, 5, 5), 1, 2)]), "all flat"),
        (lambda: Surface.union([cube(), cube()]), "crosses or touches"),
        (
            lambda: Surface.union(Surface.ellipsoid((1, 1, 1), center=(x, 0, 0)) for x in (0, 1.9)),
            "crosses or touches",
        ),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(kg.InputError, match=message):
        make()


def test_a_picture_follows_the_surface_and_its_values():
    for surface, volume in (
        (cube(3).reversed(), -1),
        (Surface.ellipsoid((1, 1, 1)), 4 * np.pi / 3),
    ):
        vertices, triangles, values = surface.triangulated(1j * surface.nodes**2)
        np.testing.assert_allclose(values, 1j * vertices**2, atol=1e-7)
        assert np.linalg.det(vertices[triangles]).sum() / 6 == pytest.approx(volume, rel=2e-3)


def test_a_pickle_has_public_names_and_read_only_arrays():
    for surface in (cube().reversed(), Surface.ellipsoid((1, 2, 3), 1, 3)):
        surface.label = "mine"
        data = pickle.dumps(surface)
        copy = pickle.loads(data)
        assert b"boundaries" not in data
        assert (copy.label, repr(copy)) == ("mine", repr(surface))
        for name in ("nodes", "normals", "weights", "parts"):
            np.testing.assert_array_equal(getattr(copy, name), getattr(surface, name))
            assert not getattr(copy, name).flags.writeable
