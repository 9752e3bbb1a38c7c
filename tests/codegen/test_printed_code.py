"""People read the generated code, and paste it into files of their own."""

import re

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pyopencl as cl
import pyopencl.array
import pytest
from support import assert_close, code, compile_cuda, coulomb, gaps, make, particles

import kernelgen as kg
from kernelgen.codegen.emit import emit, printed_as_emitted
from kernelgen.codegen.expressions import Printer
from kernelgen.runtime.code import evaluate
from kernelgen.transforms import Schedule

#: Its double-precision vectors choose between infinities, which must not change the other's floats.
ROUGH = kg.Kernel("Piecewise((log(r), r < 9), (oo, True))", 3)


def named(operator, name, language="opencl"):
    return emit(operator.tuned_kernel(device="cpu"), language, name)


def test_two_sources_run_from_one_file(queue, random):
    wide = Schedule(lanes=4, speculate=True, parts=2)
    tiled = Schedule(threads=8, block=8, prefetch=True, speculate=True)
    codes = [
        named(kg.P2P(ROUGH, schedule=wide), "first"),
        named(kg.P2P(ROUGH, schedule=Schedule(lanes=4), dtype="float32"), "targets"),
        named(kg.P2P(kg.laplace(3), schedule=wide), "third"),
        named(kg.P2P(kg.laplace(3), schedule=tiled, dtype="float32"), "fourth"),
    ]
    assert [stage.function for stage in codes[0].stages] == ["first", "first_stage2"]
    program = cl.Program(queue.context, "".join(each.source for each in codes)).build(["-w"])
    x, y, q = particles(random)
    logarithms = np.log(gaps(x, y)[1]) @ q
    for each, expected in zip(codes, [logarithms] * 2 + [coulomb(x, y, q)] * 2, strict=True):
        dtype = next(a.dtype for a in each.stages[0].arguments if a.name == "targets")
        sizes = {"n_targets": np.int32(len(x)), "n_sources": np.int32(len(y))}
        hosts = {"targets": x, "sources": y, "strengths0": q, "result0": np.zeros(len(x))}
        arrays = {n: cl.array.to_device(queue, a.astype(dtype)) for n, a in hosts.items()}
        for name, size in each.scratch.items():
            arrays[name] = cl.array.empty(queue, evaluate(size, sizes), np.uint8)
        for stage in each.stages:
            grid = [
                evaluate(n, sizes) * t for n, t in zip(stage.groups, stage.threads, strict=True)
            ]
            values = [arrays[a.name].data if a.is_array else sizes[a.name] for a in stage.arguments]
            cl.Kernel(program, stage.function)(queue, grid, stage.threads, *values)
        assert_close(arrays["result0"].get(), expected)


def test_two_cuda_sources_compile_in_one_file(tmp_path):
    schedule = Schedule(threads=32, prefetch=True, speculate=True)
    operators = [
        kg.P2P(ROUGH, schedule=schedule),
        kg.P2P(ROUGH, schedule=schedule, dtype="float32"),
        *[kg.NearField(ROUGH, 0.5, schedule=Schedule(threads=32))] * 2,
    ]
    sources = [
        op.export("cuda", name=f"sum{k}", device="gpu").source for k, op in enumerate(operators)
    ]
    assert compile_cuda("".join(sources), tmp_path).count(".entry") == 1 + 1 + 5 + 5


@pytest.mark.parametrize(
    "name", ["", "2d", "f(){}", "é", "a\n", 3, "float4", "for", "sqrt", "kg_a"]
)
def test_a_bad_name_is_refused(name):
    with pytest.raises(kg.InputError, match="name"):
        emit(make("{[i]: 0 <= i < 2}", "a[i] = i"), "opencl", name)


@pytest.mark.parametrize(("language", "device"), [("opencl", "cpu"), ("cuda", "gpu")])
def test_all_that_is_defined_is_used(language, device):
    source = kg.P2P(kg.helmholtz(3), dtype="float32").source(language, device=device)
    defined = re.findall(r"(kg_\w+)\(.*\)\n{", source) + re.findall(r"#define (?!KG)(\w+)", source)
    body = re.sub(r"#(ifndef|define) \w+", "#define", source)
    assert len(defined) > 5
    for name in set(defined) - {"reqd_work_group_size"}:
        assert len(re.findall(rf"\b{name}\b", body)) > name.startswith("kg_"), name
    assert {"d0", "r2", "inv_r", "q", "sin_k_r", "cos_k_r"} <= set(re.findall(r"\w+", source))
    assert not re.search(r"\bt_\d", source)


def test_the_users_names_clash_with_nothing(place, random):
    names = ["do", "kernel", "M", "E", "NAN", "any8", "q", "gid", "μ", "end"]
    G = kg.Kernel(
        f"r * sin(M * E * r) * ({' + '.join(names)})", 3, source_data=dict.fromkeys(names, 1)
    )
    x, y, q = particles(random)
    data = {name: random.random(len(y)) for name in names}
    r = gaps(x, y)[1]
    expected = r * np.sin(data["M"] * data["E"] * r) * sum(data.values()) @ q
    assert_close(kg.P2P(G, **place)(x, y, q, parameters=data), expected)


def test_a_value_keeps_its_scope_and_its_copy_where_it_must(queue):
    program = make(
        "{[i]: 0 <= i < 9}",
        """
        <> a = 0 {id=a}
        <> b = 1 {id=b, dep=a}
        for i
            <> old = a {id=old, dep=b}
            a = b {id=step, dep=old}
            b = old + b {id=sum, dep=step}
            <> copy = b {id=copy, dep=sum}
            <> again = copy {id=again, dep=copy}
            out[i] = again - -a {id=out, dep=again}
        end
        """,
    )
    program = printed_as_emitted(lp.add_dtypes(program, {"out": np.int32}))
    assert program.executor(queue)(queue)[1][0].get().tolist() == [2, 3, 5, 8, 13, 21, 34, 55, 89]
    assert "int const old = a;" in code(program)
    assert "again" not in code(program)


def test_a_mask_is_bracketed_in_a_comparison():
    masked = p.BitwiseAnd((p.Variable("i"), 7))
    assert Printer()(p.Comparison(masked, "==", 0), 0) == "(i & 7) == 0"
