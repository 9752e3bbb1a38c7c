"""One table of schedules against one plain kernel, and the means of inspection."""

import re

import loopy as lp
import numpy as np
import pytest
from support import SCHEDULES, assert_close, compile_cuda, coulomb, gaps, particles

import kernelgen as kg
from kernelgen.codegen import compiler
from kernelgen.transforms import Schedule, schedule


@pytest.mark.parametrize("name", SCHEDULES)
def test_every_schedule_matches_the_reference_and_numpy(name, queue, random):
    operator = kg.P2P(kg.laplace(3), schedule=SCHEDULES[name], device=queue)
    for n, m in [(1, 1), (3, 0), (63, 17), (131, 1101)]:
        x, y, q = particles(random, n, m)
        x[:m:5] = y[:n:5]
        assert_close(operator(x, y, q), coulomb(x, y, q))
    lp.auto_test_vs_ref(
        operator.reference_kernel(),
        queue.context,
        operator.tuned_kernel(x, y, q),
        quiet=True,
        parameters={"n_targets": 131, "n_sources": 1101},
        warmup_rounds=1,
        check_result=lambda a, b: (np.allclose(a, b, rtol=1e-13, atol=0), "the sums differ"),
    )


def test_rows_that_share_their_loads(device, random):
    x, y, _ = particles(random, 20, 77)
    schedule = Schedule(lanes=2, threads=8, rows=3)
    operator = kg.P2P(kg.Kernel("r + a*x0", 3), exclude_self=True, schedule=schedule, device=device)
    expected = (gaps(x, y)[1] + 2 * x[:, :1]) * (1 - np.eye(20, 77))
    assert_close(operator.matrix(x, y, a=2), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCHEDULES)
def test_every_schedule_runs_as_cuda(name, cupy, random):
    x, y, q = particles(random, 131, 1101)
    result = kg.P2P(kg.laplace(3), schedule=SCHEDULES[name], device="cuda")(x, y, q)
    assert_close(result, coulomb(x, y, q))


def inner_loop(source):
    start = re.search(r"for \(int source_term =.*\n(\s*)\{", source)
    return source[start.end() : source.index(f"\n{start[1]}}}", start.end())]


@pytest.mark.parametrize(("dtype", "vector"), [("float32", "float8"), ("float64", "double4")])
def test_the_cpu_loop_is_vector_wide_and_single(dtype, vector):
    G = kg.Kernel("Piecewise((exp(I*r)*log(r) + exp(r), (r < 1) | (x0 > y0)), (0, True))", 3)
    source = kg.P2P(G, exclude_self=True).source("opencl", device="cpu", dtype=dtype)
    assert f"{vector} total_re_partial = " in source
    assert not re.search(r"\.s[0-9a-f]\b", inner_loop(source))
    assert source.count("for (int source_term =") == 1
    assert ("double" in source) == (dtype == "float64")


def test_the_gpu_schedule_follows_the_sizes():
    operator, points = kg.P2P(kg.laplace(3)), np.broadcast_to(np.float32(0), (4_000_000, 3))
    many = operator.source("cuda", points, points, device="gpu")
    few = operator.source("cuda", points[:100], points, device="gpu")
    assert "sources_tile" in inner_loop(many)
    assert "target_repeat" in inner_loop(many)
    assert (many.count("__global__"), few.count("__global__")) == (1, 2)
    assert "double" not in many + few


def test_work_that_ignores_the_source_is_hoisted():
    source = kg.P2P(kg.Kernel("erf(a)*tan(x0)*r + sinh(x1)", 2)).source(device="cpu")
    call = re.compile(r"(erf|tan|sinh)\w*\(")
    assert call.search(source)
    assert not call.search(inner_loop(source))


def test_the_rows_of_a_matrix_kernel_share_their_sums():
    source = kg.P2P(kg.stresslet(3)).source("cuda", device="gpu")
    assert len(re.findall(r"\bq\d \* ", inner_loop(source))) == 3


def test_cuda_text_compiles(dtype, tmp_path):
    G = kg.helmholtz(3) + kg.Kernel("Piecewise((erf(r)*log(r)*exp(-k*r), r < 1), (oo, True))", 3)
    few = np.zeros((5, 3)), np.zeros((5000, 3))
    source = kg.P2P(G, exclude_self=True).source("cuda", *few, device="gpu", dtype=dtype, k=1)
    assert compile_cuda(source, tmp_path).count(".entry") == 2


@pytest.mark.slow
def test_verify_passes(device, random):
    operator = kg.P2P([kg.helmholtz(3), kg.laplace(3).gradient()], device=device)
    assert operator.verify() is None
    assert operator.verify(*particles(random, 50, 70_000, dtype=np.float32), k=1j) is None


def test_verify_catches_a_planted_fault(monkeypatch, tmp_path):
    compensate = schedule.compensate

    def forgets_to_clear_the_partial_sum(kernel, terms):
        kernel, partials = compensate(kernel, terms)
        return kernel.copy(
            instructions=[
                insn.copy(expression=np.float64(1e-7))
                if insn.assignee_var_names() == (partials[0],) and insn.expression == 0
                else insn
                for insn in kernel.instructions
            ]
        ), partials

    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(schedule, "compensate", forgets_to_clear_the_partial_sum)
    with pytest.raises(kg.VerificationError, match="relative error"):
        kg.P2P(kg.Kernel("r + 17", 2)).verify()
    compiler.tuned_code.cache_clear()


@pytest.mark.parametrize("fields", [{"lanes": 3}, {"block": 0}, {"threads": 2.0}, {"parts": 10**6}])
def test_a_bad_schedule_is_refused(fields):
    with pytest.raises(kg.InputError, match=next(iter(fields))):
        Schedule(**fields)
