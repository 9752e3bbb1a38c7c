"""Exported code runs without kernelgen, by its own description."""

import re

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support import assert_close, gaps, particles

import kernelgen as kg
from kernelgen.cli.main import main


def launch(export, values, to_device, run):
    """Run the steps as a reader of the description would, and return all arrays."""
    sizes = {name: value for name, value in values.items() if isinstance(value, int)}
    arrays = {}
    for step in export.steps:
        arguments = []
        for each in step.arguments:
            if each.kind != "scalar" and each.name not in arrays:
                shape = each.shape(**sizes)
                array = values[each.name] if each.kind == "input" else np.zeros(shape)
                arrays[each.name] = to_device(np.asarray(array, each.dtype).reshape(shape))
            is_scalar = each.kind == "scalar"
            arguments.append(each.dtype.type(values[each.name]) if is_scalar else arrays[each.name])
        run(step.name, *step.launch(**sizes), arguments)
    return {name: array.get() for name, array in arrays.items()}


def with_pyopencl(queue, source):
    program = cl.Program(queue.context, source).build(["-w"])

    def run(name, groups, threads, arguments):
        arguments = [a.data if isinstance(a, cl_array.Array) else a for a in arguments]
        cl.Kernel(program, name)(queue, np.multiply(groups, threads).tolist(), threads, *arguments)

    return lambda array: cl_array.to_device(queue, array), run


def two_exports(language, random, **options):
    """A sum that is split over its sources, and a fractal. Each comes with a check."""
    x, y, q = particles(random, 5, 70_000)
    yukawa = kg.P2P(kg.yukawa(3)).export(language, x, y, q, lam=2, name="yukawa", **options)
    values = {"n_targets": 5, "n_sources": len(y), "targets": x, "sources": y, "strengths0": q}
    r = gaps(x, y)[1]
    exact = np.exp(-2 * r) / (4 * np.pi * r) @ q
    f = kg.EscapeTime("z**2 + c", dtype="float32").export(language, name="mandelbrot", **options)
    points = {"points": [[0, 0], [1, 0], [0, 3]], "n_points": 3, "radius": 2.0}

    def check(to_device, run):
        found = launch(yukawa, values | {"p0_lam": 2.0}, to_device, run)
        assert_close(found["result0"][:, 0], exact)
        found = launch(f, points | {"max_iter": 20, "n_leaps": 20 // 8}, to_device, run)
        assert found["result"].tolist() == [20, 3, 1]

    assert len(yukawa.steps) == 2
    return yukawa.source + f.source, check


@pytest.mark.parametrize("kind", [None, "gpu"])
def test_two_exports_in_one_file_run_from_pyopencl(kind, queue, random):
    source, check = two_exports("opencl", random, device=kind or queue)
    check(*with_pyopencl(queue, source))


@pytest.mark.gpu
def test_two_exports_in_one_file_run_from_cupy(cupy, random):
    source, check = two_exports("cuda", random, device="gpu")
    module = cupy.RawModule(code=source)
    check(cupy.asarray, lambda name, g, t, a: module.get_function(name)(g, t, tuple(a)))


def test_the_comment_gives_the_formula_the_shapes_and_the_launch(capsys):
    assert main(["show", "exp(-k*r)", "--language=cuda", "--device=gpu", "--name=decay"]) == 0
    comment, code = capsys.readouterr().out.split("*/", 1)
    assert "G = exp(-k*r)" in comment
    assert re.search(r"targets +float64\[n_targets, 3\]", comment)
    assert re.search(r"p0_k +float64 +the parameter k", comment)
    assert " decay(" in code
    groups, threads = re.search(r"grid of \((.*)\) blocks of \((.*)\) threads", comment).groups()
    (step,) = kg.P2P(kg.Kernel("exp(-k*r)", 3)).export("cuda", device="gpu").steps
    for n in 1, 1000, 10**6:
        assert step.launch(n_targets=n) == ((eval(groups, {"n_targets": n}),), (int(threads),))


def test_no_name_of_the_users_ends_the_comment():
    import sympy as sp

    evil = sp.Symbol("a*/ b\n#error /* c??/\\")
    comment, code = kg.P2P(kg.Kernel(evil * sp.Symbol("r"), 1)).source().split("*/", 1)
    assert "#error" not in code
    assert all(line.startswith(" *") for line in comment.splitlines()[1:-1])
    assert not re.search(r"\\|\?\?|./\*", comment)


@pytest.mark.parametrize("name", ["", "two words", "1st", "float", "kg_exp", 3])
def test_a_bad_name_is_refused(name):
    with pytest.raises(kg.InputError, match="name"):
        kg.P2P(kg.laplace(3)).export(name=name)


def test_code_for_small_matrices_refuses_large_ones():
    (step,) = kg.Contraction("ik,kj").export("opencl", np.ones((8, 8)), np.ones((8, 8))).steps
    sizes = {argument.name: 8 for argument in step.arguments if argument.kind == "scalar"}
    assert all(step.launch(**sizes)[0])
    with pytest.raises(kg.InputError, match="up to 8"):
        step.launch(**dict.fromkeys(sizes, 9))
    with pytest.raises(kg.InputError, match="pass the size"):
        step.launch()


def test_an_export_has_every_kernel_of_the_plan():
    code = kg.NearField(kg.laplace(3), 0.1).export(name="near")
    names = [step.name.removeprefix("near_column_") for step in code.steps]
    assert names == ["keys", "order", "order_3", "ranges", "near"]
    assert "A library sorts keys" in code.source


def test_the_comment_names_the_slices_of_many_right_hand_sides():
    source = kg.P2P(kg.Kernel("r", 1)).source("opencl", [0.0], [1.0], np.ones((1, 32)))
    assert "strengths0 = strengths0[..., 16:32]" in source
