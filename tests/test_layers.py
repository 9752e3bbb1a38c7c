"""Imports go one way."""

import ast
import configparser
import inspect
import re

import loopy
from support import ROOT, run_python

import kernelgen as kg

LAYERS = [
    {"errors"},
    {"symbolic", "transforms", "runtime", "io"},
    {"ir", "interop"},
    {"codegen"},
    {"execution"},
    {"operator"},
    {"particles", "fractals", "linalg", "bloch", "spectral"},
    {"cli"},
]
LEVEL = {name: level for level, layer in enumerate(LAYERS) for name in layer}
OPERATORS = LEVEL["particles"]
PARTS = {name: ROOT / name if name == "transforms" else ROOT / "kernelgen" / name for name in LEVEL}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("kernelgen."))


def test_each_part_imports_only_from_below():
    for part, folder in PARTS.items():
        for path in [*folder.rglob("*.py"), *folder.parent.glob(f"{part}.py")]:
            for other in set(imported_parts(path)) - {part}:
                may_be_level = LEVEL[part] >= OPERATORS
                assert LEVEL[other] < LEVEL[part] + may_be_level, f"{path} imports {other}"


def test_one_file_reaches_into_loopy():
    def reaches_in(node):
        if isinstance(node, ast.Import):
            return any(alias.name.startswith("loopy.") for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            return node.module.split(".")[0] == "loopy"
        is_loopys = isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("lp", "loopy")
        return is_loopys and inspect.ismodule(getattr(loopy, node.attr))

    paths = [*(ROOT / "kernelgen").rglob("*.py"), *PARTS["transforms"].rglob("*.py")]
    found = {p.name for p in paths if any(map(reaches_in, ast.walk(ast.parse(p.read_text()))))}
    assert found == {"loopy_compat.py"}


def test_the_math_library_stands_alone():
    for path in (PARTS["codegen"] / "mathlib").glob("*.py"):
        assert set(re.findall(r"kernelgen\.(?!codegen\.mathlib)(\w+)", path.read_text())) <= {
            "errors"
        }


def test_every_package_has_a_layer_and_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {path.parent.name for path in (ROOT / "kernelgen").glob("*/__init__.py")}
    assert found <= LEVEL.keys()
    packages = {
        ".".join(["kernelgen", *path.parent.relative_to(base).parts])
        for base, folder in ((ROOT / "kernelgen", "."), (ROOT, "transforms"))
        for path in (base / folder).rglob("__init__.py")
    }
    assert set(setup["options"]["packages"].split()) == packages


def test_the_manual_lists_every_public_name():
    manual = "".join(path.read_text() for path in (ROOT / "doc").glob("*.md"))
    assert [name for name in [*kg.__all__, *kg.transforms.__all__] if name not in manual] == []


def test_importing_and_printing_open_no_device():
    assert (
        run_python("""
import sys, pyopencl
pyopencl.get_platforms = None
import kernelgen as kg
code = kg.P2P(kg.laplace(3)).source("cuda", device="gpu")
print("__global__" in code, {"cupy", "torch"} & set(sys.modules))""")
        == "True set()\n"
    )
