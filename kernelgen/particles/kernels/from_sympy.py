"""Vectors as sympy users write them: `symbols`, `MatrixSymbol` and `IndexedBase`."""

from collections import defaultdict
from collections.abc import Iterable

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from kernelgen.errors import FormulaError
from kernelgen.execution.checks import as_count
from kernelgen.particles.kernels.calculus import along
from kernelgen.particles.kernels.declarations import MAX_DIM, Declarations
from kernelgen.particles.kernels.long_vectors import component_sum, in_gaps
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT, R, running
from kernelgen.particles.kernels.vectors import check_entries, resolved
from kernelgen.symbolic import notation
from kernelgen.symbolic.formula import as_formula, substitute
from kernelgen.symbolic.notation import Subscript

_HIGHEST_ORDER = 16
_DISTANCE = sp.Dummy("r", positive=True)


class Coordinate(sp.Symbol):
    """Marks a formula in which x - y and its norm are spelled out."""


def symbols(dim: int) -> tuple[sp.ImmutableMatrix, sp.ImmutableMatrix, sp.ImmutableMatrix, sp.Expr]:
    """Return the target x, the source y and d = x - y as sympy columns, and the distance r.

    d and r are spelled out in x and y, so sympy's own derivatives are right. A `Kernel` finds
    them again.

    Args:
        dim: The number of coordinates of a point. The columns have shape (dim, 1).

    Raises:
        InputError: `dim` is not a whole number within its limits.

    >>> import kernelgen as kg
    >>> x, y, d, r = kg.symbols(3)
    >>> kg.Kernel((1 / r).diff(x[0]), 3)
    Kernel('-d0/r**3', dim=3)
    """
    places = range(as_count(dim, "dim", 1, MAX_DIM))
    x, y = (sp.ImmutableMatrix([Coordinate(f"{n}{k}", real=True) for k in places]) for n in "xy")
    return x, y, x - y, sp.sqrt(sp.Add(*(gap**2 for gap in x - y)))


def is_spelled_out(formula: sp.Basic) -> bool:
    return bool(formula.has(Coordinate, sp.Indexed, sp.MatrixSymbol))


def in_notation(formula: sp.Basic, declared: Declarations) -> sp.Expr:
    """With subscripts for sympy's own, and `sum` for a sum over all components."""

    def converted(node: sp.Basic) -> sp.Basic:
        if isinstance(node, sp.Derivative):
            return _derivative(converted(node.expr), map(converted, _variables(node)), declared)
        if isinstance(node, sp.Trace):
            return converted(node.rewrite(sp.Sum))
        if isinstance(node, sp.Sum):
            return _summed(node, converted(node.function), declared)
        if isinstance(node, sp.Indexed):
            return Subscript(sp.Symbol(node.base.name), *map(converted, node.indices))
        if isinstance(node, MatrixElement) and isinstance(node.parent, sp.MatrixSymbol):
            name, indices = node.parent.name, [node.i, node.j]
            if name in declared.vectors:
                if node.parent.shape not in (
                    (declared.vectors[name], 1),
                    (1, declared.vectors[name]),
                ):
                    raise FormulaError(
                        f"{name} has {declared.vectors[name]} components, and its MatrixSymbol "
                        f"has shape {node.parent.shape}"
                    )
                indices = [node.i if node.parent.cols == 1 else node.j]
            return Subscript(sp.Symbol(name), *map(converted, indices))
        if isinstance(node, sp.Idx):
            return sp.Symbol(node.name)
        if isinstance(node, sp.MatrixExpr):
            raise FormulaError(f"{node} is a matrix where a number is expected; take an entry")
        if node.is_Symbol:
            return sp.Symbol(node.name)
        return substitute(node, {each: converted(each) for each in node.args})

    return converted(formula)


def _variables(node: sp.Derivative) -> list[sp.Expr]:
    if not (node.derivative_count.is_Integer and node.derivative_count <= _HIGHEST_ORDER):
        raise FormulaError(f"a Derivative's order must be an integer up to {_HIGHEST_ORDER}")
    return [*node.variables]


def _derivative(formula: sp.Expr, variables: Iterable[sp.Expr], declared: Declarations) -> sp.Expr:
    """sympy's own would not know that r, d or x[0] moves with x0."""
    result = contracted(resolved(formula, declared), declared)
    for variable in (resolved(each, declared) for each in variables):
        if not isinstance(variable, sp.Symbol):
            raise FormulaError(
                f"a Derivative must be by one component or parameter, not {variable}"
            )
        declared.parameters_among([variable.name])
        result = as_formula(along(as_formula(result), {variable: sp.S.One}, declared))
    return result


def _summed(node: sp.Sum, term: sp.Expr, declared: Declarations) -> sp.Expr:
    for variable, first, last in node.limits:
        index = sp.Symbol(variable.name)
        if not (first.is_Integer and last.is_Integer):
            raise FormulaError(f"the limits of a Sum must be numbers, not {first} and {last}")
        arrays = {s: s.args[0] for s in term.atoms(Subscript) if s.args[1:] == (index,)}
        whole = substitute(term, {entry: Subscript(array) for entry, array in arrays.items()})
        lengths = {declared.vectors.get(array.name) for array in arrays.values()}
        is_nested = any(each.has(index) for each in term.atoms(notation.BY_NAME["sum"]))
        # Inside `sum`, a parameter called x, y or d would become a vector.
        is_plain = not whole.has(index) and not is_nested and not _has_bare(term, "xyd")
        if first == 0 and lengths == {last + 1} and is_plain:
            term = notation.BY_NAME["sum"](whole)
        else:
            check_entries(last - first + 1)
            term = sp.Add(
                *(substitute(term, {index: sp.Integer(k)}) for k in range(first, last + 1))
            )
    return term


def _has_bare(node: sp.Basic, names: str) -> bool:
    if node.is_Symbol:
        return node.name in tuple(names)
    return any(_has_bare(each, names) for each in node.args[isinstance(node, Subscript) :])


def entries_of(matrix: sp.MatrixExpr, declared: Declarations) -> sp.Expr | list[list[sp.Expr]]:
    """One formula for a matrix of one entry or a long column, and else the rows."""
    if matrix.shape == (1, 1):
        return matrix[0, 0]
    if matrix.cols == 1 and matrix.rows > LONGEST_WRITTEN_OUT:
        index = sp.Symbol("running index", integer=True)
        entry = in_notation(matrix[index, 0], declared)
        arrays = {s for s in entry.atoms(Subscript) if s.args[1:] == (sp.Symbol(index.name),)}
        whole = substitute(entry, {each: Subscript(each.args[0]) for each in arrays})
        lengths = {declared.vectors.get(each.args[0].name) for each in arrays}
        if lengths == {matrix.rows} and not whole.has(sp.Symbol(index.name)):
            return whole
    check_entries(matrix.rows * matrix.cols)
    return [[matrix[a, b] for b in range(matrix.cols)] for a in range(matrix.rows)]


def contracted(formula: sp.Expr, declared: Declarations) -> sp.Expr:
    """With d for x - y, r for its norm, and one term for those of all components."""

    def rewritten(node: sp.Basic) -> sp.Basic:
        node = substitute(node, {each: rewritten(each) for each in node.args})
        if isinstance(node, notation.ComponentSum):
            return component_sum(node.args[0], int(node.args[1])).xreplace({R: _DISTANCE})
        return _rolled_up(_in_gaps(node, declared), declared) if node.is_Add else node

    result = substitute(rewritten(formula), {_DISTANCE: R})
    return substitute(result, {sp.Abs(sp.Symbol("d0")): R}) if declared.dim == 1 else result


def _in_gaps(node: sp.Expr, declared: Declarations) -> sp.Expr:
    owners = (declared.owners.get(symbol.name) for symbol in node.free_symbols)
    return in_gaps(node, sorted(str(own[1]) for own in owners if own and own[0] == "y"))


def _rolled_up(node: sp.Expr, declared: Declarations) -> sp.Expr:
    """A term that a sum has for every component becomes a sum over the components."""
    groups: dict[tuple[sp.Expr, int], list[sp.Expr]] = defaultdict(list)
    for term in sp.Add.make_args(node):
        owners = {
            s: declared.owners[s.name] for s in term.free_symbols if s.name in declared.owners
        }
        owners = {s: own for s, own in owners.items() if own[0] != s.name}
        kinds = {(place, declared.vectors[stem]) for stem, place in owners.values()}
        if len(kinds) == 1 and not any(s.name.endswith("[:]") for s in term.free_symbols):
            pattern = term.xreplace({s: running(stem) for s, (stem, _) in owners.items()})
            groups[pattern, kinds.pop()[1]].append(term)
    for (pattern, length), terms in groups.items():
        if len(terms) == length > 1:
            total = component_sum(pattern, length).xreplace({R: _DISTANCE})
            node = sp.Add(total, *{*sp.Add.make_args(node)}.difference(terms))
    return node
