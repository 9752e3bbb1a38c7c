"""Each public name has help, and each public class an example that runs."""

import doctest
import inspect

import pytest

import kernelgen as kg
from kernelgen.execution.bound import Bound
from kernelgen.execution.inspection.export import Export

MODULES = kg, kg.bloch, kg.linalg, kg.transforms
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
PUBLIC |= {"Bound": Bound, "Export": Export}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}


def test_every_public_name_and_method_has_a_docstring():
    methods = {
        f"{name}.{member}": value
        for name, cls in CLASSES.items()
        for member, value in inspect.getmembers(cls, inspect.isfunction)
        if member == "__call__" or member[0] != "_"
    }
    assert [name for name, value in (PUBLIC | methods).items() if not inspect.getdoc(value)] == []


#: Their examples build a dozen kernels.
SLOW = {"Gradient", "Pattern"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in PUBLIC]
)
def test_the_examples_run(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    if not inspect.ismodule(PUBLIC[name]):
        for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
            runner.run(test)
    assert not runner.failures
    assert runner.tries or name not in CLASSES
