"""What the transforms say of their work."""

import warnings

import loopy as lp
import numpy as np
import pytest
from support import code, make, typed

import kernelgen as kg
from benchmarks.loops import SUITE
from kernelgen import transforms

LINE, SQUARE = "{[i]: 0 <= i < n}", "{[i, j]: 0 <= i, j < n}"


def flat(explanation):
    """With its comments unwrapped."""
    return explanation.replace("\n#   ", " ")


def replayed(program, kind):
    names = {"program": program}
    exec(transforms.explain(program, kind), names)
    return names["program"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the loop")
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("name", SUITE)
def test_an_explanation_is_a_script_that_gives_the_same_code(name, kind):
    program = SUITE[name].program
    assert code(replayed(program, kind)) == code(transforms.optimize(program, kind))


def test_a_stencil_on_a_gpu_takes_only_loopys_own_transforms():
    program = SUITE["laplacian_2d"].program
    lines = transforms.explain(program, "gpu").splitlines()[2:]
    assert all(line.startswith("program = lp.") for line in lines)
    assert any('lp.split_iname(program, "j", 128' in line for line in lines)
    assert code(replayed(program, "gpu")) == code(transforms.optimize(program, "gpu"))


@pytest.mark.parametrize(
    ("domain", "instructions", "reason"),
    [
        (LINE, "a[i + 2] = a[i]", "writes a[i + 2], which iteration i + 2 reads as a[i]"),
        (LINE, "a[i] = a[i + 1]", "reads a[i + 1], which iteration i + 1 writes as a[i]"),
        (LINE, "a[0] = b[i]", "writes a[0], which iteration i + 1 writes"),
        (LINE, "a[i] = a[i*i % 7]", "writes a[i], which may be the entry that another reads as"),
    ],
)
def test_a_sequential_loop_is_warned_of_with_its_dependence(domain, instructions, reason):
    program = make(domain, instructions, [lp.GlobalArg("a, b", np.float64, "n + 7"), ...])
    assert f"Loop i stays sequential: iteration i {reason}" in flat(
        transforms.explain(program, "cpu")
    )
    with pytest.warns(
        RuntimeWarning, match="the loop i of loopy_kernel runs on one thread"
    ) as seen:
        transforms.optimize(program, "gpu")
    assert reason in str(seen[0].message)
    assert seen[0].filename == __file__


def test_an_inner_recurrence_is_explained_and_not_warned_of():
    program = typed(SQUARE, "a[i, j + 1] = a[i, j] + 1")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        transforms.optimize(program, "gpu")
        transforms.optimize(typed("{[i]: 1 <= i < 100}", "a[i] = a[i - 1]"), "gpu")
    text = flat(transforms.explain(program, "gpu"))
    assert "Loop j stays sequential: iteration j writes a[i, j + 1]" in text
    assert "Loop i" not in text


def test_what_holds_a_kernel_back_is_named():
    untyped = make(LINE, "out[0] = sum(i, a[i])")
    assert "loopy.add_dtypes" in flat(transforms.explain(untyped, "cpu"))
    in_c = typed(LINE, "out[i] = a[i]").copy(target=lp.CTarget())
    with pytest.warns(RuntimeWarning, match="its target has no threads"):
        assert "for (int32_t i = 0" in code(transforms.optimize(in_c, "cpu"))
    tagged = lp.tag_inames(typed(LINE, "out[i] = a[i]"), {"i": "g.0"})
    assert "has group or thread tags already" in transforms.explain(tagged, "gpu")
    with pytest.raises(kg.InputError, match="loopy program"):
        transforms.explain("out[i] = a[i]", "cpu")


def test_a_schedule_that_loopy_cannot_build_is_given_up(monkeypatch, queue):
    def broken(program):
        raise lp.LoopyError("no such luck")

    monkeypatch.setattr("kernelgen.transforms.nests.arrange.along_rows", broken)
    program = typed(LINE, "out[i] = 2*a[i]")
    assert "given up, since loopy failed on it: no such luck" in transforms.explain(program, "gpu")
    tuned = transforms.optimize(program, "gpu")
    assert "gid(0)" in code(tuned).split("__kernel")[1]
    transforms.verify(program, tuned, {"n": 1003}, queue=queue)


def test_an_operator_explains_each_of_its_kernels():
    text = flat(kg.P2P(kg.laplace(3)).explain(device="gpu", dtype="float32"))
    assert "Schedule(threads=128, repeat=8" in text
    assert 'lp.add_prefetch(program, "sources"' in text
    assert "Loop source stays sequential: each iteration reads and writes total" in text
    near = kg.NearField(kg.laplace(2), 0.1)
    assert near.explain(device="cpu").count("# The kernel ") == len(near.export(device="cpu").steps)


def test_a_contraction_down_columns_loads_vectors_or_prefetches(random, place):
    a, v = random.random((301, 531)), random.random(301)
    op = kg.Contraction("ji,j->i", **place)
    np.testing.assert_allclose(op(a, v), v @ a, rtol=1e-13)
    assert "= kg_load_double" in kg.Contraction("ji,j->i").source("opencl", a, v, device="cpu")
    assert "lp.add_prefetch" in kg.Contraction("ji,j->i").explain(a, v, device="gpu")
