"""A tape with arguments, which becomes a plain loopy program."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.mapper import IdentityMapper
from pytools.tag import Tag

from kernelgen.symbolic.lowering.naming import name_values
from kernelgen.symbolic.lowering.tape import INDEX, Expression, Loop, Tape
from kernelgen.symbolic.lowering.tidy import tidy
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import nest, roles
from kernelgen.transforms.loopy_compat import Iname


class KernelWriter(Tape):
    """A complex array is a real one with a last axis of two, as it lies in memory."""

    def __init__(self, name: str, real_dtype: np.dtype) -> None:
        super().__init__(real_dtype)
        self.name = name
        self._arguments: list[lp.ValueArg | lp.ArrayArg] = []
        self._sizes: list[str] = []
        self._complex: set[p.Variable] = set()

    def size(self, name: str) -> p.Variable:
        """An integer argument that is not negative."""
        self._sizes.append(name)
        return self.scalar(name, INDEX)

    def scalar(self, name: str, dtype: np.dtype | None = None) -> p.Variable:
        self._arguments.append(lp.ValueArg(name, self.real_dtype if dtype is None else dtype))
        return self.declare(name)

    def number(self, name: str, is_complex: bool) -> Value:
        """A real argument, or the pair `name_re` and `name_im`."""
        names = (f"{name}_re", f"{name}_im") if is_complex else (name,)
        return Value(self, *map(self.scalar, names))

    def input(
        self,
        name: str,
        shape: tuple[Expression, ...],
        is_complex: bool = False,
        dtype: np.dtype | None = None,
    ) -> p.Variable:
        return self._array(name, shape, is_complex, dtype, is_output=False)

    def output(
        self,
        name: str,
        shape: tuple[Expression, ...],
        is_complex: bool = False,
        dtype: np.dtype | None = None,
    ) -> p.Variable:
        return self._array(name, shape, is_complex, dtype, is_output=True)

    def updated(
        self,
        name: str,
        shape: tuple[Expression, ...],
        is_complex: bool = False,
        dtype: np.dtype | None = None,
    ) -> p.Variable:
        """An output that is also read. In a plan it must be a scratch array."""
        array = self.output(name, shape, is_complex, dtype)
        self._arguments[-1] = self._arguments[-1].copy(is_input=True)
        return array

    def _array(
        self,
        name: str,
        shape: tuple[Expression, ...],
        is_complex: bool,
        dtype: np.dtype | None,
        is_output: bool,
    ) -> p.Variable:
        self._arguments.append(
            lp.GlobalArg(
                name,
                self.real_dtype if dtype is None else dtype,
                shape=shape + (2,) * is_complex,
                order="C",
                is_input=not is_output,
                is_output=is_output,
            )
        )
        array = self.declare(name)
        if is_complex:
            self._complex.add(array)
        return array

    def entry(self, array: p.Variable, *index: Expression) -> Expression:
        return array[index]

    def _entries(self, array: p.Variable, index: tuple[Expression, ...]) -> list[Expression]:
        parts = [(0,), (1,)] if array in self._complex else [()]
        return [self.entry(array, *index, *part) for part in parts]

    def fetch(self, name: str, array: p.Variable, *index: Expression) -> Value:
        """Load an entry of a real or complex input."""
        names = (f"{name}_re", f"{name}_im") if array in self._complex else (name,)
        return Value(self, *map(self.load, names, self._entries(array, index)))

    def store(self, value: Value, array: p.Variable, *index: Expression) -> None:
        assert value.is_real or array in self._complex
        for entry, part in zip(self._entries(array, index), value.parts(True), strict=False):
            self.assign(entry, part)

    def span(
        self, name: str, table: p.Variable, row: Expression, column: int, *role: Tag
    ) -> AbstractContextManager[p.Variable]:
        """A loop from `table[row, column]` to the next entry of that row."""
        # Read inside the innermost loop so far, since loopy needs its domains in one chain.
        start, end = (
            self.variable(f"{name}_{bound}", table[row, column + k], INDEX)
            for k, bound in enumerate(("start", "end"))
        )
        return self.loop(name, end, *role, lower=start)

    def program(self, *tags: Tag) -> lp.TranslationUnit:
        """The tags are roles of the whole kernel."""
        tidy(self.root, self.labels)
        name_values(self)
        loops = list(self.root.loops())[1:]
        for loop in loops:
            for first in islice(loop.statements(), bool(loop.comment)):
                first.roles += (roles.Comment(loop.comment),)
        instructions = list(self._instructions(self.root, ()))
        sizes = ", ".join(self._sizes)
        kernel = lp.LoopKernel(
            domains=[nest.interval(str(loop.index), loop.lower, loop.upper) for loop in loops],
            instructions=[],
            args=self._arguments,
            name=self.name,
            assumptions=isl.BasicSet(f"[{sizes}] -> {{ : {sizes} >= 0 }}" if sizes else "{ : }"),
            temporary_variables={
                name: lp.TemporaryVariable(
                    name, dtype, shape=shape, order="C", address_space=lp.AddressSpace.PRIVATE
                )
                for name, (dtype, shape) in self.temporaries.items()
            },
            inames={loop.index: Iname(loop.index, frozenset(loop.roles)) for loop in loops},
            substitutions={},
            options=lp.Options(),
            target=lp.PyOpenCLTarget(),
            tags=frozenset({roles.Plain(), *tags}),
            index_dtype=lp.to_loopy_type(INDEX),
            loop_priority=frozenset(order for order, _ in instructions if len(order) > 1),
        )
        kernel = nest.pruned(nest.in_order(kernel, [insn for _, insn in instructions]))
        return lp.make_program(kernel).with_entrypoints(self.name)

    def _instructions(
        self, loop: Loop, order: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], lp.InstructionBase]]:
        typed = _TypedConstants(self.real_dtype)
        for item in loop.body:
            if isinstance(item, Loop):
                yield from self._instructions(item, (*order, str(item.index)))
                continue
            common = {"id": "new", "within_inames": frozenset(order), "tags": frozenset(item.roles)}
            if item.when is not None:
                common["predicates"] = frozenset({p.Comparison(item.when, "!=", 0)})
            # loopy keeps a call vector-wide only in an instruction of this kind.
            if isinstance(item.expression, p.Call):
                yield order, lp.CallInstruction(item.assignees, typed(item.expression), **common)
            else:
                yield order, lp.Assignment(item.assignees[0], typed(item.expression), **common)


class _TypedConstants(IdentityMapper[[]]):
    """Gives every float the kernel's precision, so that float32 code holds no double."""

    def __init__(self, real_dtype: np.dtype) -> None:
        self.real_dtype = real_dtype

    def map_constant(self, expr: Expression) -> Expression:
        if not isinstance(expr, float):
            return expr
        if np.isnan(expr):
            # add_prefetch cannot walk past pymbolic's own NaN.
            return p.Sum((self.real_dtype.type(np.inf), self.real_dtype.type(-np.inf)))
        with np.errstate(over="ignore"):
            return self.real_dtype.type(expr)
