"""The transforms on loopy kernels that users write."""

import re

import loopy as lp
import numpy as np
import pytest
from support import code, compile_cuda, make, typed

import kernelgen as kg
from kernelgen import transforms
from kernelgen.transforms.analysis.loops import LoopAnalysis


def optimized(program, kind, queue, **parameters):
    tuned = transforms.optimize(program, kind)
    assert [a.name for a in tuned.default_entrypoint.args] == [
        a.name for a in program.default_entrypoint.args
    ]
    transforms.verify(program, tuned, parameters, queue=queue)
    return tuned


@pytest.fixture(params=["cpu", "gpu"])
def kind(request):
    return request.param


LINE, SQUARE = "{[i]: 0 <= i < n}", "{[i, j]: 0 <= i, j < n}"


@pytest.mark.parametrize(
    ("domain", "instructions", "parallel"),
    [
        (LINE, "out[i] = 2*a[i]", "i"),
        (LINE, "out[i] = out[i] + a[i + 1]", "i"),
        (LINE, "out[2*i] = out[2*i + 1]", "i"),
        (LINE, "out[i + 1] = out[i] + a[i]", ""),
        (LINE, "out[i] = out[i + 1]", ""),
        (LINE, "out[0] = a[i]", ""),
        (LINE, "out[i // 2] = a[i]", ""),
        (LINE, "out[0] = sum(i, a[i])", ""),
        (LINE, "<> s = 0.0 {id=a}\ns = s + a[i] {id=b, dep=a}\nout[i] = s {dep=b}", ""),
        (SQUARE, "out[i] = sum(j, a[i, j])", "i"),
        (SQUARE, "out[i, j] = a[j, i]", "ij"),
        (SQUARE, "out[j, i] = a[j, i]", "ji"),
        (SQUARE, "out[i, j + 1] = out[i, j] + a[i, j]", "i"),
        (SQUARE, "out[i, j] = out[j, i]", ""),
        (SQUARE, "out[i + j] = a[i, j]", ""),
    ],
)
def test_only_independent_loops_run_in_parallel(domain, instructions, parallel):
    assert "".join(LoopAnalysis.of(typed(domain, instructions)).parallel) == parallel


def test_a_prefix_sum_stays_sequential_and_right(kind, queue):
    program = typed("{[i]: 1 <= i < n}", "out[i] = out[i - 1] + a[i]")
    a = np.arange(1003.0)
    _, (result,) = optimized(program, kind, queue, n=1003).executor(queue.context)(
        queue, a=a, out=0 * a
    )
    assert (result == np.cumsum(a)).all()


def test_a_scatter_is_parallel_only_where_the_user_says_so(queue):
    arguments = [lp.GlobalArg("out, a", np.float64, "n"), lp.GlobalArg("to", np.int32, "n"), ...]
    program = make(LINE, "out[to[i]] = a[i]", arguments)
    assert "gid(0)" not in code(transforms.optimize(program, "gpu")).split("__kernel")[1]
    marked, to = (
        lp.tag_inames(program, {"i": transforms.Parallel()}),
        np.random.default_rng(0).permutation(301),
    )
    assert "gid(0)" in code(optimized(marked, "gpu", queue, n=301, to=to)).split("__kernel")[1]
    with pytest.raises(kg.InputError, match="pass an array"):
        transforms.verify(program, program, {"n": 5})


def test_doubling_goes_in_vectors_at_any_length(kind, queue, tmp_path):
    program = typed(LINE, "out[i] = 2*a[i]", np.float32)
    tuned = optimized(program, kind, queue, n=1003)
    assert ("float16" in code(tuned)) == (kind == "cpu")
    lp.auto_test_vs_ref(
        program,
        queue.context,
        tuned,
        parameters={"n": 1003},
        quiet=True,
        check_result=lambda a, b: ((a == b).all(), "the results differ"),
    )
    cuda = transforms.optimize(program.copy(target=lp.CudaTarget()), kind)
    assert ".entry" in compile_cuda(code(cuda), tmp_path)


def test_an_array_axis_split_and_tagged_vec(kind, queue, tmp_path):
    program = lp.split_array_axis(typed(LINE, "out[i] = 2*a[i]", np.float32), "a, out", 0, 4)
    program = lp.tag_array_axes(lp.split_iname(program, "i", 4), "a, out", "C, vec")
    tuned = optimized(program, kind, queue, n=1003)
    assert re.search(r"out\[[^]]*\] = 2.0f \* a\[[^]]*\];", code(tuned))
    a = np.arange(1004, dtype=np.float32).reshape(251, 4)
    _, (out,) = tuned.executor(queue.context)(queue, a=a, out=0 * a, n=1003)
    assert out.ravel().tolist() == [*range(0, 2006, 2), 0]
    cuda = transforms.optimize(program.copy(target=lp.CudaTarget()), kind)
    assert ".entry" in compile_cuda(code(cuda), tmp_path)


@pytest.mark.parametrize("layout", ["c, c", "f, f", "stride:7, stride:2"])
def test_a_copy_from_one_array_per_axis(layout, kind, queue):
    program = typed("{[i, k]: 0 <= i < n and 0 <= k < 3}", "out[i, k] = points[k, i]")
    program = lp.tag_array_axes(lp.tag_array_axes(program, "points", "sep, c"), "out", layout)
    reference = lp.tag_inames(program, {"k": "unr"})
    tuned = transforms.optimize(program, kind)
    transforms.verify(reference, tuned, {"n": 301}, queue=queue)
    transforms.verify(program, tuned, {"n": 301}, queue=queue)
    assert "gid(0)" in code(tuned).split("__kernel")[1]


def test_threads_follow_the_smallest_stride_of_a_permuted_layout(queue):
    program = typed(
        "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < p}", "out[i, j, k] = exp(a[i, j, k])"
    )
    program = lp.tag_array_axes(program, "out", "N1, N0, N2")
    assert LoopAnalysis.of(program).parallel == ["k", "i", "j"]
    optimized(program, "gpu", queue, n=3, m=131, p=5)


def test_a_distance_matrix_prefetches_its_points(kind, queue):
    program = typed(
        "{[i, j, k]: 0 <= i < n and 0 <= j < m and 0 <= k < 3}",
        "distance[i, j] = sqrt(sum(k, (x[i, k] - y[j, k])**2))",
    )
    assert ("__local" in code(optimized(program, kind, queue, n=70, m=131))) or kind == "cpu"


def test_a_sum_over_pairs_gets_lanes_or_tiles(kind, queue):
    program = typed(
        "{[i, j]: 0 <= i < n and 0 <= j < m}", "u[i] = 3*sum(j, q[j]/sqrt(1 + (x[i] - y[j])**2))"
    )
    assert ("double8" if kind == "cpu" else "__local") in code(
        optimized(program, kind, queue, n=531, m=301)
    )


def test_a_diagonal_and_rows_far_apart_are_not_prefetched(queue):
    program = typed(
        "{[i, j]: 0 <= i < n and 0 <= j < m}",
        "u[i] = sum(j, x[i]*(a[j, j, j] + b[j] + b[j + 9000]))",
    )
    assert "__local" not in code(optimized(program, "gpu", queue, n=131, m=20))


def test_short_loops_of_an_element_share_a_group(kind, queue):
    program = typed(
        "{[e, i, j, k, m]: 0 <= e < n and 0 <= i, j, k, m < 4}",
        "out[e, i, j, k] = sum(m, D[i, m]*u[e, m, j, k]"
        " + D[j, m]*u[e, i, m, k] + D[k, m]*u[e, i, j, m])",
    )
    assert ("(4, 4, 4)" if kind == "gpu" else "(1, 1, 1)") in code(
        optimized(program, kind, queue, n=9)
    )


def test_triangles_mixed_types_and_untyped_kernels(kind, queue):
    triangle = typed("{[i, j]: 0 <= j <= i < n}", "out[i] = sum(j, a[j]*i)", np.float32)
    optimized(triangle, kind, queue, n=150)
    tuned = transforms.optimize(make(LINE, "out[i] = 2*a[i]"), kind)
    assert tuned.executor(queue.context)(queue, a=np.arange(5))[1][0].tolist() == [0, 2, 4, 6, 8]


def test_verify_catches_a_fault_and_names_what_is_missing():
    program = typed(LINE, "out[i] = 2*a[i]")
    with pytest.raises(kg.VerificationError):
        transforms.verify(program, typed(LINE, "out[i] = 2.000000001*a[i]"), {"n": 9})
    with pytest.raises(kg.InputError, match="no value for n"):
        transforms.verify(program, program)
    with pytest.raises(kg.InputError, match="loopy program"):
        transforms.optimize("out[i] = 2*a[i]", "cpu")


def test_tune_returns_a_schedule_that_applies(queue):
    program = typed(LINE, "out[i] = out[i] + sin(a[i])")
    best = transforms.tune(program, queue, {"n": 10_000}, budget=4, progress=False)
    transforms.verify(program, best.apply(program), {"n": 1003}, queue=queue)
    assert isinstance(best, transforms.Schedule)


def test_rows_of_a_table_share_loads_in_place_and_off_the_origin(queue, random):
    domain = "{[i, j]: 2 <= i < n and 1 <= j < m}"
    program = typed(domain, "out[i, j] = out[i, j] + x[i - 2]*sqrt(y[j - 1])")
    x, y, out = random.random(19), random.random(36), random.random((21, 37))
    expected = out.copy()
    expected[2:, 1:] += np.outer(x, np.sqrt(y))
    tuned = transforms.optimize(program, "cpu")
    assert "i_row" in code(tuned)
    _, (result,) = tuned.executor(queue.context)(queue, x=x, y=y, out=out, n=21, m=37)
    np.testing.assert_allclose(result, expected, rtol=1e-14)


def on_a_queue(queue, program, **arguments):
    return program.executor(queue.context)(queue, **arguments)[1][0]


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_annotated_inames_leave_the_indices_right(kind, dtype, queue):
    program = typed("{[i]: 200 <= i < n}", "out[i] = 2*a[i]", dtype)
    tuned = transforms.optimize(lp.set_options(program, annotate_inames=True), kind)
    a = np.arange(1200, dtype=dtype)
    assert np.array_equal(on_a_queue(queue, tuned, a=a, out=0 * a)[200:], 2 * a[200:])


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_indexof(kind, queue):
    program = typed(
        "{[i, j]: 0 <= i < n and 0 <= j < 20}", "out[i, j] = a[i, j] * indexof(a[i, j])"
    )
    tuned, a = transforms.optimize(program, kind), np.full((70, 20), 2.0)
    assert "gid(0)" in code(tuned)
    assert np.array_equal(on_a_queue(queue, tuned, a=a).ravel(), 2 * np.arange(1400))


def test_an_empty_domain_is_left_alone():
    arrays = lp.GlobalArg("a, out", np.float64, shape=(10,))
    program = make("{[i]: 5 <= i < 3}", "out[i] = 2*a[i]", [arrays])
    assert transforms.optimize(program, "gpu") == program


def test_a_sum_keeps_its_order_if_the_options_ask_for_that(queue, random):
    program = typed("{[i, j]: 0 <= i < n and 0 <= j < m}", "out[i] = sum(j, a[i, j])", np.float32)
    tuned = transforms.optimize(lp.set_options(program, allow_fp_reordering=False), "cpu")
    a = random.random((40, 1000), np.float32)
    assert np.array_equal(on_a_queue(queue, tuned, a=a), a.cumsum(axis=1)[:, -1])
