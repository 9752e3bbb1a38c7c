"""Write a user's kernel anew from a list of statements, with new loops and arrays."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from numpy.typing import DTypeLike
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import Statement, name_of
from kernelgen.transforms.loopy_compat import IdentityMapper, duplicate_axes

_SET = isl.dim_type.set


def assign(
    place: Expression, value: Expression, loops: Iterable[str], *conditions: Expression
) -> Statement:
    insn = nest.assignment(place, value, ()).copy(predicates=frozenset(conditions))
    return Statement(insn, tuple(loops))


def only_if(statement: Statement, *conditions: Expression) -> Statement:
    insn = statement.insn
    return statement._replace(insn=insn.copy(predicates=insn.predicates | {*conditions}))


def in_loops(statement: Statement, new: Mapping[str, str]) -> Statement:
    """In other loops of the same bounds."""
    moved = nest.substitution({old: p.Variable(name) for old, name in new.items()})
    return Statement(moved(statement.insn), tuple(new.get(loop, loop) for loop in statement.loops))


def entry(array: p.Variable, *index: Expression) -> Expression:
    return array[index] if index else array


class Extended(IdentityMapper):
    """Puts other arrays, with more axes at the end, in the place of some variables."""

    def __init__(self, arrays: Mapping[str, p.Variable], *index: Expression) -> None:
        super().__init__()
        self.arrays, self.index = arrays, index

    def map_variable(self, expr: p.Variable) -> Expression:
        return entry(self.arrays[expr.name], *self.index) if expr.name in self.arrays else expr

    def map_subscript(self, expr: p.Subscript) -> Expression:
        if name_of(expr) not in self.arrays:
            return super().map_subscript(expr)
        return self.arrays[name_of(expr)][(*self.rec(expr.index_tuple), *self.index)]

    def of(self, statement: Statement) -> Statement:
        return statement._replace(insn=statement.insn.with_transformed_expressions(self))


def domains_of(domains: Iterable[isl.BasicSet], loops: Collection[str]) -> list[isl.BasicSet]:
    """The domains of these loops alone. loopy too runs a loop only where its whole domain is."""
    kept = (domain.project_out_except([*loops], [_SET]) for domain in domains)
    return [domain for domain in kept if domain.dim(_SET)]


class Draft:
    def __init__(self, program: lp.TranslationUnit) -> None:
        self.program, self.kernel = program, program.default_entrypoint
        self.fresh = self.kernel.get_var_name_generator()
        self.domains = list(self.kernel.domains)
        self.temporaries = dict(self.kernel.temporary_variables)

    def loop(self, stem: str, length: Expression) -> str:
        name: str = self.fresh(stem)
        self.domains.append(nest.interval(name, 0, length))
        return name

    def loops_over(self, stem: str, shape: Iterable[Expression]) -> list[str]:
        return [self.loop(f"{stem}_axis", length) for length in shape]

    def home_of(self, loop: str) -> int:
        return next(k for k, d in enumerate(self.domains) if loop in d.get_var_names(_SET))

    def copies_of(self, loops: Collection[str]) -> dict[str, str]:
        """New loops with the bounds of these, none of which is a parameter of another domain."""
        new = {loop: self.fresh(loop) for loop in loops}
        for k, domain in enumerate(self.domains):
            if here := [loop for loop in domain.get_var_names(_SET) if loop in new]:
                self.domains[k] = duplicate_axes(domain, here, [new[loop] for loop in here])
        return new

    def set_apart(self, loops: Collection[str]) -> None:
        """Give the loops of one outermost nest domains that hold no others."""
        others = {name for d in self.domains for name in d.get_var_names(_SET)} - {*loops}
        self.domains = domains_of(self.domains, others) + domains_of(self.domains, loops)

    def array(
        self,
        stem: str,
        dtype: DTypeLike,
        shape: tuple[Expression, ...] = (),
        space: lp.AddressSpace = lp.AddressSpace.PRIVATE,
    ) -> p.Variable:
        name = self.fresh(stem)
        self.temporaries[name] = lp.TemporaryVariable(
            name, dtype, shape=shape, order="C", address_space=space
        )
        return p.Variable(name)

    def result(self, statements: Sequence[Statement], **changes: object) -> lp.TranslationUnit:
        """The program that runs these in their order, each in its loops in their order."""
        instructions = [
            insn.copy(
                within_inames=frozenset(loops),
                no_sync_with=frozenset(),
                groups=frozenset(),
                conflicts_with_groups=frozenset(),
            )
            for insn, loops in statements
        ]
        nests = {loops for _, loops in statements}
        domains = domains_of(self.domains, {loop for loops in nests for loop in loops})
        used = {name for insn in instructions for name in insn.dependency_names()}
        used |= {name for domain in domains for name in domain.get_var_dict()}
        kernel = nest.in_order(
            self.kernel,
            instructions,
            domains=domains or [isl.BasicSet("{ : }")],
            temporary_variables={n: t for n, t in self.temporaries.items() if n in used},
            loop_priority=frozenset(loops for loops in nests if len(loops) > 1),
            **changes,
        )
        return self.program.with_kernel(kernel)
