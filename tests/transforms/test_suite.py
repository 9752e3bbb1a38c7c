"""The benchmark's loopy kernels, optimised, at sizes that divide by nothing."""

import loopy as lp
import numpy as np
import pytest

from benchmarks.loops import SUITE
from benchmarks.loops.problem import on_device
from kernelgen import transforms

pytestmark = pytest.mark.slow


def signature(program):
    """What a caller sees of each argument."""
    return [
        (a.name, a.dtype, a.is_input, a.is_output, getattr(a, "shape", None), strides_of(a))
        for a in lp.infer_unknown_types(program).default_entrypoint.args
    ]


def strides_of(argument):
    return getattr(argument, "dim_tags", None)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("name", SUITE)
def test_an_optimised_kernel_agrees_with_numpy(name, kind, queue):
    problem = SUITE[name]
    tuned = transforms.optimize(problem.program, kind)
    assert signature(tuned) == signature(problem.program)

    given = problem.arguments("small")
    arguments = on_device(queue, given)
    tuned.executor(queue.context)(queue, **arguments)
    problem.check(arguments, problem.expected(given), "the optimised kernel")
    for argument in problem.program.default_entrypoint.args:
        if isinstance(argument, lp.ArrayArg) and not argument.is_output:
            assert np.array_equal(arguments[argument.name].get(), given[argument.name])
