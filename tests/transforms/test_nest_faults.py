"""Kernels on which a rewrite that looks harmless would give a wrong number, or fail as it runs."""

import loopy as lp
import numpy as np
import pytest
from support import code, make

from kernelgen import transforms

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["cpu", "gpu"])]

LINE, TWO = "{[i]: 0 <= i < n}", "{[i, j]: 0 <= i, j < n}"


@pytest.fixture
def run(kind, queue):
    """Optimise a kernel whose statements run in their order, and return its `out`."""

    def run(domain, instructions, declared=(), **arguments):
        program = make(domain, instructions, [*declared, ...], seq_dependencies=True)
        dtypes = {name: getattr(value, "dtype", np.int32) for name, value in arguments.items()}
        program = lp.set_options(lp.add_dtypes(program, dtypes), return_dict=True)
        assert "given up" not in transforms.explain(program, kind)
        executor = transforms.optimize(program, kind).executor(queue.context)
        out = executor(queue, **arguments)[1]["out"]
        return out if isinstance(out, np.ndarray) else out.get()

    return run


def test_an_integer_is_worked_out_in_integers(run, random):
    start = np.full(1003, 1_700_000_000, np.int32)
    x, ticks = random.random(1003, np.float32), np.arange(1003, dtype=np.int32) % 7
    out = run(LINE, "<> dt = b[i] - a[i]\nout[i] = exp(-x[i]*dt)", a=start, b=start + ticks, x=x)
    np.testing.assert_allclose(out, np.exp(-x * ticks), rtol=2e-6)


def test_narrow_terms_are_added_in_the_totals_type(run):
    a = np.full(1003, 1_700_000_000, np.int32)
    out = run(LINE, "<float64> s = 0\ns = s + a[i] + a[i]\nout[0] = s", a=a)
    assert out[0] == 2 * 1003 * 1.7e9


def test_a_minimum_leaves_alone_the_entries_that_get_no_term(run, random):
    arrays, a = [lp.GlobalArg("out", shape="m", is_input=True)], random.random(50_000)
    to = 2 * random.integers(0, 50, len(a), np.int32)
    expected = np.full(100, np.nan)
    instructions = "out[to[i]] = fmin(out[to[i]], a[i])"
    out = run(LINE, instructions, arrays, out=expected.copy(), a=a, to=to, m=100)
    np.fmin.at(expected, to, a)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_condition_around_a_whole_stage(run, sign, random):
    a = sign * random.random(1003)
    instructions = "<> lambda = sum(i, a[i])\nif lambda > 0\nout[j] = a[j] / lambda\nend"
    out = run(TWO, instructions, a=a, out=0 * a)
    np.testing.assert_allclose(out, a / a.sum() * (sign > 0))


@pytest.mark.parametrize(("start", "end"), [(3, 50), (9000, 3)])
def test_a_range_that_may_be_empty(run, start, end):
    arrays, a = [lp.GlobalArg("out", shape="n", is_input=True)], np.ones(10_000)
    domain = "{[i]: 0 <= start <= i < end <= n}"
    out = run(domain, "out[i] = 2*out[i]", arrays, out=a.copy(), start=start, end=end)
    a[start:end] = 2
    np.testing.assert_array_equal(out, a)


def test_bounds_that_subtract_a_large_size(run):
    sizes = {"n": 2_000_100_003, "lag": 2_000_000_000}
    assert run("{[i]: 0 <= i < n - lag}", "out[0] = sum(i, 1.0f*(i % 2))", **sizes)[0] == 50_001
    x = np.ones(131)
    out = run("{[i, j]: 0 <= i < m and 0 <= j < n - lag}", "out[i] = sum(j, x[i])", x=x, **sizes)
    assert (out == 100_003).all()


def test_a_sum_of_nearly_the_most_terms_that_an_index_can_count(run):
    n = 2**31 - 10**6
    assert run(LINE, "out[0] = sum(i, i % 2)", n=n)[0] == n // 2


def test_numpys_integers_as_sizes_whose_product_overflows(run, random):
    n, to = np.int32(46_400), random.integers(0, 50, 46_400, np.int32)
    arrays = [lp.GlobalArg("out", shape="m", is_input=True)]
    instructions = "out[to[i] + to[j]] = out[to[i] + to[j]] + 1"
    out = run(TWO, instructions, arrays, out=np.zeros(99, int), to=to, n=n, m=np.int32(99))
    assert np.array_equal(out, np.convolve(np.bincount(to), np.bincount(to)))


def test_an_unsigned_size_is_named_and_left_alone(kind):
    arguments = [lp.ValueArg("n", np.uint32), lp.GlobalArg("a", np.float64, "n"), ...]
    program = make(LINE, "a[i] = 2*a[i]", arguments)
    with pytest.warns(RuntimeWarning, match="unsigned"):
        assert code(transforms.optimize(program, kind)) == code(program)
