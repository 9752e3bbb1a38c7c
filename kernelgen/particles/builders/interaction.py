"""Kernels that are evaluated together, as a value that decides their code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from kernelgen.ir.parameters import code_name
from kernelgen.ir.plan import Shape
from kernelgen.ir.spec import key_of
from kernelgen.particles.kernels import coincidence, long_vectors, symbols
from kernelgen.particles.kernels.declarations import Declarations, Shared
from kernelgen.particles.kernels.entries import Entries
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT, Data
from kernelgen.symbolic import formula
from kernelgen.symbolic.notation import Lookup


@dataclass(frozen=True)
class Interaction:
    """Kernels that are evaluated together, and the kinds of the values that they are given."""

    dim: int
    kernels: tuple[Entries, ...]
    #: The numbers that the kernels take, among them the named components of shared vectors.
    parameters: tuple[str, ...]
    source_data: Data
    target_data: Data
    #: The parameters and data that are complex.
    complex_names: frozenset[str] = frozenset()
    #: The order of the expansion that stands in for each kernel, if one does.
    order: int | None = None
    shared_data: Shared = ()
    #: The per-point data that are integers.
    integers: frozenset[str] = frozenset()

    def tuning_key(self) -> str:
        return key_of(
            "Interaction",
            self.dim,
            self.kernels,
            self.parameters,
            self.source_data,
            self.target_data,
            self.complex_names,
            self.order,
            *[self.shared_data] * bool(self.shared_data),
        )

    @property
    def entries(self) -> list[sp.Expr]:
        return [entry for kernel in self.kernels for row in kernel for entry in row]

    def of_formulas(self, formulas: Iterable[sp.Expr]) -> Interaction:
        """The same values, with a kernel for each of these formulas."""
        return replace(self, kernels=tuple(((entry,),) for entry in formulas))

    @cached_property
    def declared(self) -> Declarations:
        data = self.source_data, self.target_data, self.shared_data
        return Declarations(self.dim, *data, self.integers)

    @cached_property
    def used(self) -> frozenset[str]:
        """The names of the symbols that the kernels have."""
        return frozenset(formula.names_in(self.entries))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """The parameters that a call gives one by one."""
        owners = self.declared.owners if self.shared_data else {}
        return tuple(name for name in self.parameters if name not in owners)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """All that a call must give a value for."""
        return *self.numbers, *self.declared.names

    @cached_property
    def index_ranges(self) -> dict[str, int]:
        """For data that index tables, the number of rows or columns that all of those have."""
        ranges: dict[str, int] = {}
        for table, *indices in (each.args for e in self.entries for each in e.atoms(Lookup)):
            lengths = self.declared.names[symbols.stem_of(table)]
            for index, length in zip(indices, lengths, strict=True):
                if index.is_Symbol:
                    ranges[index.name] = min(ranges.get(index.name, length), length)
        return ranges

    @cached_property
    def tables(self) -> dict[str, tuple[str, Shape]]:
        """The shared arrays that kernels read from memory, with their names in code and shapes."""
        return {
            name: (code_name("shared", k, name), shape)
            for k, (name, shape) in enumerate(self.shared_data)
            if {symbols.table(name).name, symbols.running(name).name} & self.used
        }

    @cached_property
    def is_long(self) -> bool:
        return long_vectors.is_long(self.entries, self.dim)

    @cached_property
    def complex_symbols(self) -> frozenset[str]:
        data = tuple(d for d in self.source_data + self.target_data if d[0] in self.complex_names)
        arrays = self.complex_names & self.declared.names.keys()
        whole = (form(name) for name in arrays for form in (symbols.running, symbols.table))
        return self.complex_names | {s.name for s in (*symbols.data_symbols(data), *whole)}

    @cached_property
    def is_complex(self) -> tuple[bool, ...]:
        return tuple(
            any(formula.is_complex(entry, self.complex_symbols) for row in kernel for entry in row)
            for kernel in self.kernels
        )

    @cached_property
    def drops_self(self) -> bool:
        """Whether a point adds nothing to its own sum."""
        entries = (entry for entry in self.entries if entry != 0)
        return all(coincidence.is_always_dropped(entry, self.dim) for entry in entries)

    @cached_property
    def weight(self) -> int:
        """Roughly the operations for one pair, without those of loops over components."""
        gaps = self.dim if self.dim <= LONGEST_WRITTEN_OUT else 1
        return (3 * gaps + formula.weight(self.entries)) * (1 + (self.order or 0) // 2)
