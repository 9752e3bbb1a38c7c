"""Every kind of schedule under Oclgrind, at ragged sizes: no race, and no access out of bounds."""

import shutil

import pytest
from support import ROOT, run_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="no oclgrind"),
]

PREFACE = f"""
import sys; sys.path.insert(0, {str(ROOT / "tests")!r})
import numpy as np, pyopencl as cl, kernelgen as kg
from kernelgen.transforms import Schedule
from support import assert_close, coulomb, gaps, particles
platform, = (p for p in cl.get_platforms() if p.name == "Oclgrind")
queue = cl.CommandQueue(cl.Context(platform.get_devices()))
random = np.random.default_rng(0)
"""


def complaints(code, folder):
    """Oclgrind exits with 0 whatever it finds, so its log is what counts."""
    log = folder / "oclgrind.log"
    run_python(
        PREFACE + code, prefix=["oclgrind", "--data-races", "--uniform-writes", "--log", log]
    )
    return log.read_text()


def test_a_planted_fault_is_seen(tmp_path):
    log = complaints(
        """
source = "__kernel void bad(__global int *a) { a[0] = get_global_id(0); a[9] = 1; }"
bad = cl.Program(queue.context, source).build().bad
bad(queue, (4,), (2,), cl.Buffer(queue.context, 1, 8)).wait()
""",
        tmp_path,
    )
    assert "data race" in log
    assert "Invalid write" in log


def test_the_schedules_of_a_sum(tmp_path):
    assert (
        complaints(
            """
from support import SCHEDULES
for schedule in SCHEDULES.values():
    for n, m in [(1, 1), (37, 131)]:
        x, y, q = particles(random, n, m)
        x[0] = y[0]
        operator = kg.P2P(kg.laplace(3), schedule=schedule, device=queue)
        assert_close(operator(x, y, q), coulomb(x, y, q))
""",
            tmp_path,
        )
        == ""
    )


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_every_family_of_operators(schedule, tmp_path):
    assert (
        complaints(
            f"""
options = dict(schedule={schedule!r}, device=queue)
x, y, q = particles(random, 19, 131)
r, G = gaps(x, y)[1], kg.Kernel("r", 3)
assert (kg.P2P(G, reduction="argmin", **options)(x, y) == r.argmin(axis=1)).all()
assert_close(kg.P2P(G, **options).matrix(x, y), r)
assert_close(kg.P2P(G, **options).entries(x, y, [18, 0], [130, 0]), r[[18, 0], [130, 0]])
assert_close(kg.NearField(G, 0.3, **options)(x, y, q), r * (r <= 0.3) @ q)
near = kg.NearField(G, period=3, **options)
assert_close(near(x, y, q, source_cutoff=q), r * (r <= q) @ q)
assert_close(near.matrix(x, y, target_cutoff=0.3).toarray(), r * (r <= 0.3))
assert_close(kg.QBX(G, 3, **options)(x, y, q, centers=x), r @ q)
counts = kg.EscapeTime("z**2 + c", **options)(kg.View(0, 5, (3, 5)), 20)
assert counts[1].tolist() == [20, 20, 20, 3, 2]
assert_close(kg.Contraction("ij,ej->ei", **options)(x, y), y @ x.T)
wide = random.random((49, 53))
assert_close(kg.linalg.gemm(wide, wide, trans_b="T", **options), wide @ wide.T)
turns = np.kron(np.eye(4), [[0, -1], [1, 0]]) * np.pi * np.arange(3)[:, None, None]
assert_close(kg.linalg.expm(turns, **options), [np.eye(8), -np.eye(8), np.eye(8)])
""",
            tmp_path,
        )
        == ""
    )


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_fast_sum(schedule, tmp_path):
    code = f"""
from kernelgen.particles.fmm.costs import Costs
usual = Costs.of
Costs.of = lambda *arguments: usual(*arguments).for_few_points()
x, y, q = particles(random, 23, 31, dim=1)
op = kg.FMM(kg.Kernel("1/r", 1), 1e-4, exclude_self=True, schedule={schedule!r}, device=queue)
bound = op.bind(x, y)
assert bound.method == "fmm"
assert_close(bound(q), (1 - np.eye(23, 31)) / gaps(x, y)[1] @ q, 1e-4)
"""
    assert complaints(code, tmp_path) == ""


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_layouts_of_users_kernels(kind, tmp_path):
    code = f"""
from benchmarks.loops import SUITE
from benchmarks.loops.problem import on_device
for name, sizes in dict(
    p2p=dict(n=19, m=131),
    laplacian_2d=dict(n=3, m=67),
    unit_vector=dict(n=1031),
    softmax=dict(n=2, m=131),
    histogram=dict(n=301, bins=7),
    transpose=dict(n=33, m=35),
    matvec_transposed=dict(n=259, m=3),
    spectral_laplacian=dict(n=1),
    restrict_to_coarse=dict(n=1072),
).items():
    problem = SUITE[name]
    arguments = sizes | problem.make(random, **sizes)
    expected, arguments = problem.expected(arguments), on_device(queue, arguments)
    tuned = kg.transforms.optimize(problem.program, {kind!r})
    tuned.executor(queue.context)(queue, **arguments)
    problem.check(arguments, expected, name)
"""
    assert complaints(code, tmp_path) == ""


def test_groups_that_share_rows_of_one_array(tmp_path):
    code = """
import loopy as lp
from support import make
def run(domain, instructions, declared, **arguments):
    program = make(domain, instructions, [*declared, ...], seq_dependencies=True)
    program = lp.add_dtypes(program, {name: array.dtype for name, array in arguments.items()})
    return kg.transforms.optimize(program, "gpu").executor(queue.context)(queue, **arguments)[1][0]
k = random.integers(0, 8, (4, 500), np.int32)
counts = run(
    "{[i, j]: 0 <= i < 4 and 0 <= j < 500}", "h[i, k[i, j]] = h[i, k[i, j]] + 1",
    [lp.GlobalArg("h", shape=(4, 8))], h=np.zeros((4, 8), np.int32), k=k,
)
assert (counts == [np.bincount(row) for row in k]).all()
a = random.random((3, 70))
reversal = "for i\\n <> t[j] = a[i, j]\\n a[i, l] = t[69 - l]\\n end"
rows = "{[i, j, l]: 0 <= i < n and 0 <= j, l < 70}"
assert (run(rows, reversal, [], a=a.copy()) == a[:, ::-1]).all()
"""
    assert complaints(code, tmp_path) == ""
