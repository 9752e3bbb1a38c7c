"""Sums with one cutoff against dense NumPy sums."""

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import SCHEDULES, assert_close, compile_cuda, gaps, particles

import kernelgen as kg
from kernelgen.execution import targets


def dense(x, y, q, cutoff, period=np.inf):
    d = gaps(x, y)[0]
    period = np.broadcast_to(period, d.shape[2])
    for k in np.flatnonzero(np.isfinite(period)):
        d[..., k] -= period[k] * np.round(d[..., k] / period[k])
    r = np.linalg.norm(d, axis=2)
    return np.where(r <= cutoff, np.exp(-r) + d[..., 0], 0) @ q


def near_field(dim, *arguments, **options):
    return kg.NearField(kg.Kernel("exp(-r) + d0", dim), *arguments, **options)


def test_a_cutoff(place, random):
    x, y, q = particles(random, 500, 700)
    operator = near_field(3, 0.2, **place)
    assert_close(operator(x - 0.5, y - 0.5, q), dense(x, y, q, 0.2))
    assert operator(x, y[:0], q[:0]).tolist() == [0] * 500
    assert operator(x[:0], y, q).shape == (0,)
    assert_close(operator(x[:1], x[:1], [2.0]), [2])
    with pytest.raises(kg.InputError, match="NaN"):
        operator(x, np.r_[y, [[0, np.nan, 0]]], np.r_[q, 1])


def test_a_long_sum_with_crowded_cells_goes_in_pieces(place, random, launches, monkeypatch):
    monkeypatch.setattr(targets, "work_at_once", lambda device, dtype: 2e7)
    x, y, q = particles(random, 900, 700)
    x[:600] *= 0.1
    out = np.full((900, 2), np.nan)[:, 0]
    assert_close(near_field(3, 0.4, **place)(x, y, q, out=out), dense(x, y, q, 0.4))
    assert sum(each.kernel == "NearSumSpec" for each in launches) > 3


def test_clusters_far_apart_and_pairs_right_at_the_cutoff(device):
    cube = np.indices((5, 5, 5)).reshape(3, -1).T / 4
    points = np.r_[cube, cube + 1e14, cube - [0.25 * 1.001 * 2_097_143, 0, 0]].round(2)
    points = np.round(points * 4) / 4
    q = np.arange(375.0)
    assert_close(
        near_field(3, 0.25, device=device)(points, points, q), dense(points, points, q, 0.25)
    )


@pytest.mark.parametrize(("period", "cutoff"), [((1, None, 0.7), 0.2), ((0.5, None, 1e9), 0.25)])
def test_periods_by_axis_and_unwrapped_positions(device, period, cutoff, random):
    x, y, q = particles(random, 300, 400)
    lengths = np.array([length or np.inf for length in period])
    x[:, 0] += period[0] * random.integers(-3, 4, 300)
    assert_close(
        near_field(3, cutoff, period, device=device)(x, y, q), dense(x, y, q, cutoff, lengths)
    )


@pytest.mark.parametrize("dim", [1, 5])
@pytest.mark.slow
def test_other_dimensions_in_float32_without_self(dim, device, random):
    _, y, q = particles(random, 0, 300, dim, np.float32)
    result = near_field(dim, 0.4, 1, exclude_self=True, device=device)(y, y, q)
    assert_close(result, dense(y, y, q, 0.4, 1) - q)


@pytest.mark.slow
def test_device_arrays_and_inspection(queue, random, tmp_path):
    x, y, q = particles(random, 500, 700)
    operator = near_field(3, 0.2)
    assert_close(
        operator(*(cl_array.to_device(queue, a) for a in (x, y, q))).get(), dense(x, y, q, 0.2)
    )
    operator.verify()
    assert ".entry" in compile_cuda(operator.source("cuda"), tmp_path)


@pytest.mark.parametrize("arguments", [(0,), (np.nan,), (np.inf,), (0.1, (1, 1)), (0.1, -1)])
def test_a_bad_cutoff_or_period_is_refused(arguments):
    with pytest.raises(kg.InputError, match=r"cutoff|period"):
        near_field(3, *arguments)


def over_all_images(x, q, cutoff, periods):
    """The sum of (1 + d0) / r over every image within the cutoff, for points in one period."""
    shifts = (np.indices([3] * len(periods)).reshape(len(periods), -1).T - 1) * periods
    d = gaps(x, x)[0][:, :, None] + shifts
    r = np.linalg.norm(d, axis=-1)
    return ((1 + d[..., 0]) / np.where((r > 0) & (r <= cutoff), r, np.inf)).sum(axis=2) @ q


@pytest.mark.parametrize("periods", [(2,), (2, 3, 2)])
def test_images_that_tie_at_half_a_period_both_count(periods, place, dtype, random):
    lattice = np.indices([2 * n for n in periods]).reshape(len(periods), -1).T / 2
    x = np.r_[lattice, random.random((40, len(periods))) * periods].astype(dtype)
    q = random.random(len(x)).astype(dtype)
    operator = kg.NearField(kg.Kernel("(1 + d0)/r", len(periods)), 1, periods, **place)
    assert_close(operator(x, x, q), over_all_images(x, q, 1, periods), 100 * np.finfo(dtype).eps)


def test_forces_are_equal_and_opposite_within_rounding_of_a_tie(dtype):
    period = np.float32(0.7)
    force = kg.NearField(kg.Kernel("d0", 1), 0.35, period)
    for centre in dtype.type(period) * np.array([0.5, 1.5, 7.5], dtype):
        for step in range(-3, 4):
            x = np.array([[0], [centre + step * np.spacing(centre)]], dtype)
            assert force(x, x).sum() == 0
    x = np.array([[0], [period / 2]], dtype)
    assert force(x, x).tolist() == [0, 0]


@pytest.mark.parametrize("period", [None, 1001.5, 2.0**17, 3 * 2.0**17, 2.0**21])
def test_float32_cells_lose_no_neighbour_far_from_the_origin(period, device, random):
    centres = np.array([0, 0.5, -0.5, 0.31, 1.5]) * (period or 2.0**19)
    x = (centres[:, None] + random.integers(-40, 40, (5, 60)) / 4).reshape(-1, 1).astype("f4")
    x = x[abs(x[:, 0]) < 2**20.5]
    q = random.random(len(x)).astype("f4")
    result = near_field(1, 0.26, period, device=device)(x, x, q)
    assert_close(result, dense(x, x, q, 0.26, period or np.inf))


def test_neighbours_a_few_floats_beyond_half_a_long_period(device):
    period = np.float32(103746.48)
    x = (-period / 2 + np.arange(-6, 7) * np.spacing(period / 2)).astype("f4")[:, None]
    counts = kg.NearField(kg.Kernel("1", 1), 0.0044, period, device=device)(x, x)
    assert counts.tolist() == [2, *[3] * 11, 2]


def test_a_simulation_is_replayed_until_its_boxes_change(random, monkeypatch):
    operator, q, plans = near_field(3, 0.1, 1), random.random(900), []
    plan = kg.NearField._plan
    monkeypatch.setattr(kg.NearField, "_plan", lambda *a, **k: plans.append(0) or plan(*a, **k))
    x = random.random((900, 3))
    for points, planned in ((x, 1), (x[::-1].copy(), 1), (x + 1e-9, 1), (x / 9, 2), (x, 3)):
        assert_close(operator(points, points, q), dense(points, points, q, 0.1, 1))
        assert len(plans) == planned
    x[5, 1] = np.inf
    with pytest.raises(kg.InputError, match="targets has a NaN or infinite"):
        operator(x, x, q)


@pytest.mark.slow
def test_many_periodic_axes_cost_no_more_images(random, launches):
    x = random.random((200, 9)) * 0.3 - 0.15
    x %= 1
    assert_close(near_field(9, 0.3, 1)(x, x, x[:, 0]), dense(x, x, x[:, 0], 0.3, 1))
    assert "WalkSpec" not in {each.kernel for each in launches}


def test_a_formula_keeps_its_own_cell_and_client():
    near = kg.NearField(kg.Kernel("cell * target_cutoff + client", 1), 1, 4)
    assert near([0.0], [3.5, 2], cell=2, target_cutoff=3, client=1).tolist() == [7]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule(name, random):
    x, _, q = particles(random, 300, 300)
    near = near_field(3, 0.3, 1, exclude_self=True, schedule=SCHEDULES[name])
    expected = dense(x, x, q, 0.3, 1) - q
    assert_close(near(x, x, q), expected)
    assert_close(near(x, x, q, source_cutoff=q / 4, exclude_pairs=[[0, 0]]), expected)


@pytest.mark.parametrize(("formula", "own"), [("1/r + p", 0), ("1/r**p", 1), ("sin(r)/r + p", 1)])
@pytest.mark.slow
def test_a_point_counts_in_its_own_sum_as_it_does_in_p2p(formula, own):
    x = np.array([0.0, 5, 5])
    assert kg.NearField(kg.Kernel(formula, 1), 1, 9)(x, x, p=0).tolist() == [own, 2 * own, 2 * own]


@pytest.mark.parametrize("axis", [0, 2])
def test_a_line_that_is_longer_than_the_grid(axis, device, random):
    x, _, q = particles(random, 600, 600)
    x[:, axis] *= 100
    assert_close(near_field(3, 0.7, device=device)(x, x, q), dense(x, x, q, 0.7))


def test_a_grid_too_large_for_narrow_keys(device, random):
    x, y, q = particles(random, 300, 400)
    near = near_field(3, 0.2, 5000, device=device)
    assert_close(near(x - 0.5, y + 4999.5, q), dense(x, y, q, 0.2), 1e-11)
