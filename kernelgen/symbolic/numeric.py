"""A formula as a Python function, for the few values that the host computes itself."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TypeVar

import sympy as sp

from kernelgen.symbolic.formula import substitute

Value = TypeVar("Value")


def lambdified(
    expression: sp.Expr,
    variables: Sequence[sp.Symbol],
    value_of: Callable[[sp.Expr], Value],
    functions: Mapping[str, Callable[..., Value]],
) -> Callable[..., Value]:
    """`expression` as a function of `variables`, with the `functions` of sympy's names.

    `value_of` is asked once for each other symbol, and for each number but small integers.
    """
    function, fixed = _lambdified(expression, tuple(variables), tuple(functions.items()))
    return partial(function, *map(value_of, fixed))


@lru_cache(maxsize=512)
def _lambdified(
    expression: sp.Expr,
    variables: tuple[sp.Symbol, ...],
    functions: tuple[tuple[str, Callable[..., Value]], ...],
) -> tuple[Callable[..., Value], list[sp.Expr]]:
    atoms = sp.ordered(expression.atoms() - set(variables))
    fixed = [atom for atom in atoms if not (atom.is_Integer and abs(atom) < 2**53)]
    # No user's name reaches the code. A Dummy's number, and so the order of sums, would vary.
    dummies = {atom: sp.Symbol(f"_{k}") for k, atom in enumerate([*fixed, *variables])}
    function = sp.lambdify(
        list(dummies.values()),
        substitute(expression, dummies),
        [dict(functions)],
        printer=sp.StrPrinter({"order": "none"}),
        docstring_limit=0,
    )
    return function, fixed
