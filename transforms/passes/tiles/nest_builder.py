"""Write a kernel's loops anew, around instructions taken from the old ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from numpy.typing import DTypeLike
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.loopy_compat import LoopyType
from kernelgen.transforms.passes.grid import map_to_grid


class NestBuilder:
    """The base of a transform that keeps only the loops `outer`, and a kernel's arguments."""

    #: The type of new temporaries.
    real_dtype: np.dtype

    def __init__(self, kernel: lp.LoopKernel, outer: Sequence[str]) -> None:
        self.kernel, self.fresh = kernel, kernel.get_var_name_generator()
        self.temporaries = dict(kernel.temporary_variables)
        self.instructions: list[lp.InstructionBase] = []
        self.domains = [nest.home_domain(kernel, name) for name in outer]
        self.tags: dict[str, str] = {}
        self.priorities: set[tuple[str, ...]] = set()
        #: The temporaries whose last axis is a SIMD vector.
        self.vectors: list[str] = []
        #: The sequential loops around the next instruction.
        self.open: list[str] = []

    def _new_loop(self, stem: str, length: Expression, tag: str | None, stride: int = 1) -> str:
        name: str = self.fresh(stem)
        self.domains.append(nest.interval(name, 0, length, stride))
        self.tags.update({name: tag} if tag else {})
        return name

    @contextmanager
    def _loop(
        self, stem: str, length: Expression, tag: str | None = None, step: int = 1
    ) -> Iterator[Expression]:
        if length == 1:
            yield 0
            return
        self.open.append(self._new_loop(stem, length, tag, step))
        self.priorities.update([tuple(self.open)] * (len(self.open) > 1))
        yield p.Variable(self.open[-1])
        self.open.pop()

    def _add(
        self,
        instructions: Iterable[lp.InstructionBase],
        replacements: Mapping[str, Expression] | None = None,
        conditions: Iterable[Expression] = (),
    ) -> None:
        self.instructions += [
            nest.substitution(replacements or {})(insn).copy(
                within_inames=frozenset(self.open), predicates=frozenset(conditions)
            )
            for insn in instructions
        ]

    def _assign(
        self, place: Expression, value: Expression, conditions: Iterable[Expression] = ()
    ) -> None:
        self._add([nest.assignment(place, value, ())], conditions=conditions)

    def _array(
        self,
        stem: str,
        shape: tuple[int, ...],
        dtype: DTypeLike | LoopyType | None = None,
        **options: object,
    ) -> p.Variable:
        name = self.fresh(stem)
        options.setdefault("address_space", lp.AddressSpace.PRIVATE)
        self.temporaries[name] = lp.TemporaryVariable(
            name, dtype or self.real_dtype, shape=shape, order="C", **options
        )
        return p.Variable(name)

    def _index(self, stem: str, value: Expression, dtype: DTypeLike = np.int32) -> p.Variable:
        index = self._array(stem, (), dtype)
        self._assign(index, value)
        return index

    def _assembled(self, groups: Sequence[str], threads: Sequence[str]) -> lp.LoopKernel:
        kernel = nest.in_order(
            self.kernel,
            self.instructions,
            domains=self.domains,
            temporary_variables=self.temporaries,
            loop_priority=frozenset(self.priorities),
        )
        kernel = nest.pruned(map_to_grid(kernel, groups, threads))
        kernel = lp.tag_inames(kernel, {n: t for n, t in self.tags.items() if n in kernel.inames})
        for name in self.vectors:
            axes = len(self.temporaries[name].shape)
            kernel = lp.tag_array_axes(kernel, name, ["c"] * (axes - 1) + ["vec"])
        return kernel
