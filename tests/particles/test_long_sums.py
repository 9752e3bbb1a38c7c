"""A sum over very many sources runs in pieces of them."""

import numpy as np
import pyopencl.array as cl_array
import pytest
from support import assert_close, gaps, particles

import kernelgen as kg
from kernelgen.execution import launch
from kernelgen.particles.operators import long_sums


@pytest.fixture
def sources_seen(monkeypatch):
    counts, run = [], launch.run
    monkeypatch.setattr(long_sums, "_FEW", 40)
    monkeypatch.setattr(launch, "work_at_once", lambda job, device: 1)
    monkeypatch.setattr(launch, "run", lambda *a: (counts.append(a[1].terms), run(*a)))
    return counts


@pytest.mark.parametrize("listed", [None, np.arange(100)[::-1] - 1])
def test_a_sum_keeps_its_exclusions(listed, queue, sources_seen, random):
    x, y, q = particles(random, 100, 150)
    matrix = np.c_[gaps(x, y)[1], np.zeros(100)]
    matrix[range(100), range(100) if listed is None else listed] = 0
    operator = kg.P2P(kg.Kernel("r", 3), exclude_self=True)
    assert_close(operator(x, y, q, target_to_source=listed), matrix[:, :-1] @ q)
    result = operator(x, cl_array.to_device(queue, y), q, target_to_source=listed)
    assert_close(result.get(), matrix[:, :-1] @ q)
    assert max(sources_seen) == 40


def test_a_minimum_for_one_target(sources_seen, random):
    x, y, _ = particles(random, 1, 150, dtype=np.float32)
    assert_close(kg.P2P(kg.Kernel("r", 3), reduction="min")(x, y), gaps(x, y)[1].min(axis=1))
    assert sources_seen == [40, 40, 40, 30]
