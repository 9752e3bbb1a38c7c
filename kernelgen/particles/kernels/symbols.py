"""The names that have a meaning in a kernel's formula."""

import re

import sympy as sp

R = sp.Symbol("r")

#: The number of the running component, in a sum over long vectors or in a long column.
COMPONENT = sp.Symbol("[:]")

#: A longer vector is a loop over its components. A shorter one is written out.
LONGEST_WRITTEN_OUT = 16

SOURCE_NORMALS, TARGET_NORMALS = "source_normals", "target_normals"

#: Names that are parameters like any other, with what people tend to mean by them.
MISTAKEN = {
    **dict.fromkeys(
        ("x", "y", "z", "d", "dx", "dy", "dz"),
        "The target's coordinates are x0, x1, ..., the source's y0, y1, ..., and d0 is x0 - y0. "
        "Only inside dot, norm and the like are x, y and d whole vectors",
    ),
    **dict.fromkeys(("R", "r2"), "The distance is r, and its square r**2"),
}

#: Each per-point name with its number of components.
Data = tuple[tuple[str, int], ...]


def axes(letter: str, dim: int) -> list[sp.Symbol]:
    """x0, x1, ... for the target, y for the source, d for their difference."""
    return [sp.Symbol(f"{letter}{k}") for k in range(dim)]


def components(name: str, width: int) -> list[sp.Symbol]:
    return [sp.Symbol(name)] if width == 1 else axes(name, width)


def running(name: str) -> sp.Symbol:
    """The running component of a vector."""
    return sp.Symbol(f"{name}[:]")


def table(name: str) -> sp.Symbol:
    """A shared array, as a `Lookup` names it."""
    return sp.Symbol(f"{name}[]")


def is_running(node: sp.Basic) -> bool:
    return bool(node.is_Symbol and node.name.endswith("[:]"))


def stem_of(symbol: sp.Symbol) -> str:
    """The name of the array that a running component or a table belongs to."""
    return str(symbol.name.rpartition("[")[0])


def is_geometric(name: str) -> bool:
    return bool(re.fullmatch(r"r|[xyd](0|[1-9][0-9]*)", name))


def geometry(dim: int) -> set[sp.Symbol]:
    return {R, *axes("x", dim), *axes("y", dim), *axes("d", dim)}


def data_symbols(data: Data) -> list[sp.Symbol]:
    return [symbol for name, width in data for symbol in components(name, width)]
