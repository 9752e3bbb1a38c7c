"""Each kind of loop nest gets the layout that suits it, and keeps its meaning at the edges."""

import re

import loopy as lp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import code, compile_cuda, make, typed

from benchmarks.loops import SUITE
from kernelgen import transforms
from kernelgen.transforms.analysis.loops import LoopAnalysis

LINE, RECTANGLE = "{[i]: 0 <= i < n}", "{[i, j]: 0 <= i < n and 0 <= j < m}"
slow = pytest.mark.slow


@pytest.fixture(params=["cpu", "gpu"])
def kind(request):
    return request.param


def optimized(program, kind):
    assert "given up" not in transforms.explain(program, kind)
    return transforms.optimize(program, kind)


def results(queue, program, **arguments):
    copies = {
        name: np.copy(value) if np.ndim(value) else value for name, value in arguments.items()
    }
    return program.executor(queue.context)(queue, **copies)[1]


@pytest.mark.parametrize(
    ("body", "parallel"),
    [
        ("<> d[k] = a[i + k] {id=d}\n out[i] = d[0] + d[2] {dep=d}", "i"),
        ("d[k + 1] = a[i + k] {id=d}\n out[i] = d[0] + d[2] {dep=d}", ""),
        ("d[0] = a[i] {id=c}\n d[k + 1] = 2*d[k] {id=d, dep=c}\n out[i] = d[3] {dep=d}", "i"),
        ("d[k] = d[k + 1] + a[i] {id=d}\n out[i] = d[0] {dep=d}", ""),
        ("if a[i] > 0\n d[0] = 1 {id=c}\n end\n out[i] = d[0] {dep=c}", ""),
        (
            "if a[i] > 0\n d[0] = 1 {id=c}\n else\n d[0] = 2 {id=d, dep=c}\n end\n"
            "out[i] = d[0] {dep=d}",
            "i",
        ),
        ("<int32> at = 2*i {id=c}\n out[at] = out[at + 1] {dep=c}", "i"),
        ("<int32> at = i // 2 {id=c}\n out[at] = a[i] {dep=c}", ""),
    ],
)
def test_a_temporary_is_private_only_if_each_iteration_sets_it_first(body, parallel):
    arrays = [lp.GlobalArg("a, out", np.float64, "2*n + 3"), ...]
    scratch = [] if body.startswith("<>") else [lp.TemporaryVariable("d", np.float64, shape=(4,))]
    program = make([LINE, "{[k]: 0 <= k < 3}"], f"for i\n{body}\nend", scratch + arrays)
    assert "".join(LoopAnalysis.of(program).parallel) == parallel


@pytest.mark.parametrize(
    ("index", "parallel"), [("m*i + j", "ij"), ("m*i + j + 1", ""), ("n*i + j", "")]
)
def test_a_flattened_index_is_read_by_rows_if_they_do_not_overlap(index, parallel):
    program = make(RECTANGLE, f"out[{index}] = i", [lp.GlobalArg("out", np.int32, None), ...])
    assert "".join(LoopAnalysis.of(program).parallel) == parallel


@slow
@pytest.mark.parametrize(
    ("name", "on_cpu", "on_gpu"),
    [
        ("p2p", "kg_quick_rsqrt_float16(", "s_tile["),
        ("laplacian_2d", "= kg_load_float16(u", "lid(0)"),
        ("dot_product", "acc_i_partial_lanes[", "__local double partials"),
        ("transpose", "j_each", "__local float a_tile[32 * 33]"),
        ("matvec_transposed", "= kg_load_float16(a", "v_tile["),
        ("csr", "gid(0)", "lid(0)"),
        ("lattice_boltzmann", "= kg_load_float", "lid(0)"),
        ("spectral_laplacian", "gid(0)", "__local double ur["),
    ],
)
def test_each_kind_gets_its_layout(name, on_cpu, on_gpu, kind):
    kernels = code(optimized(SUITE[name].program, kind)).partition("__kernel")[2]
    assert (on_cpu if kind == "cpu" else on_gpu) in kernels
    assert "gid(0)" in kernels


@slow
@pytest.mark.parametrize("lanes", [2, 4, 16])
def test_every_second_entry_is_loaded_in_vectors(lanes, dtype, queue, random):
    program = typed(LINE, "out[i] = a[2*i] - 3*a[2*i + 3]", dtype)
    tuned = transforms.Schedule(lanes=lanes, threads=2, repeat=2).apply(program)
    assert f"{lanes}(a + at, 2, " in code(tuned)
    for n in (1, 2, lanes + 1, 2 * lanes - 1, 4 * lanes, 1003):
        a = random.integers(0, 1000, 2 * n + 2).astype(dtype)
        (out,) = results(queue, tuned, a=a, n=n)
        assert np.array_equal(out, a[:-2:2] - 3 * a[3::2])


@slow
@pytest.mark.parametrize(
    ("length", "entry", "rolled"),
    [(3, "i, k", []), (8, "i, k", ["k"]), (8, "i + k", []), (70, "i, k", ["k_lane"])],
)
def test_a_loop_along_a_wide_row_stays_rolled_for_the_compiler(length, entry, rolled, queue):
    domain = f"{{[i, k]: 0 <= i < n and 0 <= k < {length}}}"
    tuned = optimized(typed(domain, f"out[i] = sum(k, a[{entry}])", np.float64), "cpu")
    assert re.findall(r"unroll_hint\(1\)\)\)\s+for \(int (\w+)", code(tuned)) == rolled
    a = np.arange(131.0 * length)
    rows = a.reshape(131, length) if "," in entry else sliding_window_view(a, length)
    (out,) = results(queue, tuned, a=rows if "," in entry else a, n=len(rows))
    assert np.array_equal(out, rows.sum(1))


@slow
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_extremes_of_any_length(dtype, kind, queue, random):
    program = typed("{[i, j]: 0 <= i, j < n}", "a[0] = min(i, x[i])\nb[0] = max(j, x[j])", dtype)
    tuned = optimized(program, kind)
    for n in (1, 31, 33, 70_001, 5_000_003):
        x = (-1 - 1e6 * random.random(n)).astype(dtype)
        if dtype == np.float32:
            x[1::7] = np.nan
        least, most = results(queue, tuned, x=x, a=x[:1], b=x[:1])
        assert (least[0], most[0]) == (np.nanmin(x), np.nanmax(x))


@slow
def test_a_long_float32_sum_gains_digits_and_still_verifies(kind, queue, random):
    program = typed(LINE, "out[0] = sum(i, a[i]*b[i])", np.float32)
    tuned, a = optimized(program, kind), random.random(6_000_001, np.float32)
    (out,) = results(queue, tuned, a=a, b=a, out=a[:1])
    np.testing.assert_allclose(out[0], a.astype(float) @ a, rtol=2e-6)
    transforms.verify(program, tuned, {"n": 6_000_001}, queue=queue)


@slow
@pytest.mark.filterwarnings("ignore:the loop")
def test_a_sum_that_rounds_at_each_step_keeps_its_order(kind, queue):
    arrays = [lp.GlobalArg("out", np.int32, (1,)), lp.GlobalArg("a", np.float64, "n"), ...]
    program = make(LINE, "out[0] = out[0] + a[i]", arrays)
    a = np.resize([3.0, -0.5], 200_000)
    assert results(queue, optimized(program, kind), a=a, out=np.int32([0]))[0] == 200_000


@slow
@pytest.mark.parametrize(("n", "bins"), [(0, 5), (100, 1000), (200_003, 7), (200_003, 5000)])
def test_a_histogram_with_any_number_of_copies(n, bins, kind, queue, random):
    a, tuned = random.random(n), optimized(SUITE["histogram"].program, kind)
    (counts,) = results(queue, tuned, a=a, counts=np.ones(bins, np.int32), n=n, bins=bins)
    assert np.array_equal(counts, np.bincount((a * bins).astype(int), minlength=bins))


@slow
def test_rows_of_each_length_take_exactly_one_version(kind, queue, random):
    tuned = optimized(typed(RECTANGLE, "out[i] = 2*out[i] + sum(j, a[i, j])"), kind)
    assert code(tuned).count("__kernel") == 2
    for m in (1, 31, 32, 33, 63, 64, 65, 300):
        a, out = random.random((5, m)), random.random(5)
        np.testing.assert_allclose(results(queue, tuned, a=a, out=out)[0], 2 * out + a.sum(axis=1))


@slow
@pytest.mark.parametrize(("n", "steps"), [(300, 3), (257, 1), (18, 2), (17, 2), (1, 2), (300, 0)])
def test_the_host_runs_a_loop_over_time(n, steps, kind, queue, random):
    program = make(
        ["{[t]: 0 <= t < steps}", "{[i, j]: 1 <= i, j < n - 1}", "{[a, b]: 1 <= a, b < n - 1}"],
        """
        for t
            v[i, j] = (u[i-1, j] + u[i+1, j] + u[i, j-1] + u[i, j+1]) / 4 + t  {id=new, dep=*}
            u[a, b] = v[a, b]  {dep=new}
        end
        """,
        [lp.GlobalArg("u, v", np.float64, "n, n", is_input=True), ...],
    )
    assert "The host runs it" in transforms.explain(program, kind)
    u = random.random((n, n))
    result = results(queue, optimized(program, kind), u=u, v=u, steps=steps)[0]
    for t in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4 + t
    np.testing.assert_allclose(result, u, rtol=1e-14)


@slow
def test_a_condition_keeps_guarding_its_load(kind, queue, random):
    program = typed(LINE, "out[i] = sqrt(a[i]) + (a[i - 1000000000] if i >= 1000000000 else 1)")
    a = random.random(1003)
    np.testing.assert_allclose(results(queue, optimized(program, kind), a=a)[0], np.sqrt(a) + 1)


@slow
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("1 if sqrt(d*d) < 0.25 else 0", lambda r: r < 0.25),
        ("fmin(1 / sqrt(d*d), 9)", lambda r: 1 / np.maximum(r, 1 / 9)),
        ("sqrt(d*d)", lambda r: r),
        ("exp(-(d*d)**-0.5)", lambda r: np.exp(-1 / np.maximum(r, 1e-9))),
    ],
)
def test_coincident_points_in_a_users_sum(term, expected, kind, queue, random):
    body = f"for i, j\n <> d = x[i] - x[j]\n <float64> t = {term}\nend\nout[i] = sum(j, t)"
    x = random.random(301)
    (out,) = results(queue, optimized(typed("{[i, j]: 0 <= i, j < n}", body), kind), x=x)
    np.testing.assert_allclose(out, expected(abs(x[:, None] - x)).sum(axis=1), rtol=1e-13)


@slow
def test_a_large_output_that_goes_past_the_cache(queue, random):
    tuned = optimized(typed(RECTANGLE, "out[i, j] = 2*a[i, j]*a[i, j] - a[i, j]/4 + 1"), "cpu")
    assert "__builtin_nontemporal_store" in code(tuned)
    a = random.random((2100, 2101))
    np.testing.assert_allclose(results(queue, tuned, a=a)[0], 2 * a * a - a / 4 + 1, rtol=1e-15)


@slow
@pytest.mark.parametrize("name", ["p2p", "dot_product", "transpose", "matvec"])
def test_a_cuda_kernel_stays_one_launch(name, queue, tmp_path):
    problem = SUITE[name]
    program = problem.program.copy(target=lp.CudaTarget())
    tuned = optimized(program, "gpu")
    assert code(tuned).count("__global__") == 1
    transforms.verify(program, tuned, problem.small, queue=queue)
    assert ".entry" in compile_cuda(code(tuned), tmp_path)


@slow
@pytest.mark.parametrize("layout", ["c, c", "sep, c"])
def test_a_sum_with_sumpys_tags_and_layouts_gets_the_passes_of_p2p(layout, kind, queue):
    program = typed(
        "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < 3}",
        """
        <float64> scaling = 1 / (4*3.141592653589793)
        for i, j
            <> d[k] = t[k, i] - s[k, j]
            <> inverse = (d[0]**2 + d[1]**2 + d[2]**2)**(-1/2)
            <> value = inverse*q[0, j]
            <> slope = -d[0]*inverse**3*q[0, j]
        end
        out[0, i] = scaling*simul_reduce(sum, j, value)  {id=first}
        out[1, i] = scaling*simul_reduce(sum, j, slope)  {nosync=first}
        """,
    )
    program = lp.tag_array_axes(lp.tag_inames(program, {"k": "unr"}), "t, s, out", layout)
    tuned = optimized(program, kind)
    assert "kg_quick_rsqrt_double" in code(tuned)
    transforms.verify(program, tuned, {"n": 131, "m": 301}, queue=queue)
