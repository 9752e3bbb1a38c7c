"""A sum over very many sources runs in pieces of them."""

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import assert_close, gaps, particles

import kernelgen as kg
from kernelgen.execution import targets
from kernelgen.particles.builders import plans


@pytest.fixture
def sources_seen(monkeypatch, launches):
    monkeypatch.setattr(plans, "_FEW_SOURCES", 40)
    monkeypatch.setattr(plans, "_sum_plan", plans._sum_plan.__wrapped__)
    monkeypatch.setattr(targets, "work_at_once", lambda device, dtype: 1)
    return lambda: [each.scalars["n_sources"] for each in launches]


@pytest.mark.parametrize("listed", [None, np.arange(100)[::-1] - 1])
def test_a_sum_keeps_its_exclusions(listed, queue, sources_seen, random):
    x, y, q = particles(random, 100, 150)
    matrix = np.c_[gaps(x, y)[1], np.zeros(100)]
    matrix[range(100), range(100) if listed is None else listed] = 0
    operator = kg.P2P(kg.Kernel("r", 3), exclude_self=True)
    assert_close(operator(x, y, q, target_to_source=listed), matrix[:, :-1] @ q)
    result = operator(x, cl_array.to_device(queue, y), q, target_to_source=listed)
    assert_close(result.get(), matrix[:, :-1] @ q)
    assert max(sources_seen()) == 40


def test_a_minimum_for_one_target(sources_seen, random):
    x, y, _ = particles(random, 1, 150, dtype=np.float32)
    assert_close(kg.P2P(kg.Kernel("r", 3), reduction="min")(x, y), gaps(x, y)[1].min(axis=1))
    assert sources_seen() == [40, 40, 40, 30]


def test_an_expansion_finds_an_intruder_among_the_last_sources(sources_seen, random):
    _, y, q = particles(random, 0, 150, dim=2)
    series, x = kg.QBX(kg.laplace(2), 4), np.array([[3.0, 3.0]])
    assert_close(series(x, y, q, centers=x), -np.log(gaps(x, y)[1]) @ q / (2 * np.pi))
    y[-1] = 3.1
    with pytest.raises(kg.InputError, match="diverges"):
        series(x, y, q, centers=x + 0.1)
    assert max(sources_seen()) == 40
