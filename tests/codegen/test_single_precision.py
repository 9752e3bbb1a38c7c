"""A float32 call runs no code with a double in it, so it serves a device that has none."""

import re

import numpy as np
import pyopencl.array as cl_array
import pytest

import kernelgen as kg
from kernelgen.codegen import compiler


def near_field(x):
    return kg.NearField(kg.laplace(2), 0.2, (1, None))(x, x)


def layer_potential(x):
    curve = kg.Curve.from_function(lambda t: 2 * np.exp(2j * np.pi * t), panels=8, order=4)
    ones = np.ones(32, np.float32)
    kernel = kg.Kernel("m * r**2", 2, source_data={"m": 1})
    return kg.LayerPotential(kernel, curve, 2)(ones, targets=x, m=ones)


def labelled_sum(x):
    data = {"target_data": {"a": 1}, "source_data": {"b": 1}}
    labels = 2**40 + np.arange(len(x))
    kernel = kg.Kernel("Piecewise((0, a == b), (r, True))", 2, **data)
    return kg.P2P(kernel)(x, x, a=labels, b=labels)


@pytest.mark.parametrize("call", [near_field, layer_potential, labelled_sum])
def test_no_kernel_holds_a_double(call, queue, random, monkeypatch):
    sources, tuned_code = [], compiler.tuned_code

    def recorded(*arguments):
        code = tuned_code(*arguments)
        sources.append(code.source)
        return code

    monkeypatch.setattr(compiler, "tuned_code", recorded)
    assert call(cl_array.to_device(queue, random.random((50, 2), np.float32))).dtype == np.float32
    assert sources
    assert not re.findall(r"double|fp64|\b\d+\.\d*(?:e[-+]?\d+)?(?![\w.])", "".join(sources))
