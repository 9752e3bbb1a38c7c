"""The kernels that loop over components, and the one that prepares their values for each pair."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import loopy as lp
import pymbolic.primitives as p
import sympy as sp

from kernelgen.ir import parameters
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.particles.builders import describe
from kernelgen.particles.builders.clouds import Clouds, CloudWriter
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.matrices import blocks
from kernelgen.particles.builders.pairs import PairWriter, load_excluded
from kernelgen.particles.builders.writers import pair_writer
from kernelgen.particles.kernels.symbols import COMPONENT, running
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


def pair_value(number: int) -> sp.Symbol:
    """Stands for what the array `pair_values{number}` holds for the pair."""
    return sp.Symbol(f"<pair value {number}>")


@dataclass(frozen=True)
class _LongSpec(KernelSpec):
    #: A kernel for each formula.
    interaction: Interaction
    clouds: Clouds

    def meanings(self) -> dict[str, str]:
        return describe.meanings(self.interaction)

    def _listed(self, stem: str, words: str) -> list[str]:
        formulas = enumerate(self.interaction.entries)
        return [f"{stem}{k} {words} {formula}" for k, formula in formulas]


@dataclass(frozen=True)
class _ComponentSpec(_LongSpec):
    """Its formulas have only running components, parameters and values of the pair."""

    length: int
    n_pair_values: int

    def tuning_key(self) -> str:
        fields = self.real_dtype, self.interaction, self.clouds, self.length
        return key_of(self._name, *fields, self.clouds.by_target)

    _name = ""

    def _parameters(self, writer: CloudWriter) -> dict[sp.Symbol, Value]:
        interaction = self.interaction
        return parameters.declare(writer, interaction.parameters, interaction.complex_names)

    def _load(
        self, writer: CloudWriter, points: dict[str, Expression], component: Expression
    ) -> dict[sp.Symbol, Value]:
        interaction, values = self.interaction, dict[sp.Symbol, Value]()
        is_complex, used = interaction.complex_names.__contains__, interaction.used
        for (side, at), letter in zip(points.items(), "xy", strict=True):
            data = enumerate(getattr(interaction, f"{side}_data"))
            arrays = {name: parameters.code_name(side, k, name) for k, (name, _) in data}
            arrays |= {letter: f"{side}s"} if {f"{letter}[:]", "d[:]"} & used else {}
            for name, stem in arrays.items():
                if running(name).name in used or stem == f"{side}s":
                    rows = writer.counts[side], self.length
                    array = writer.input(stem, rows, is_complex(name) and stem != f"{side}s")
                    called = parameters.value_name(name, side[0])
                    values[running(name)] = writer.fetch(called, array, at, component)
        for name, (stem, shape) in interaction.tables.items():
            array = writer.input(stem, shape, is_complex(name))
            values[running(name)] = writer.fetch(parameters.value_name(name, "k"), array, component)
        if "d[:]" in used:
            values[running("d")] = (values[running("x")] - values[running("y")]).named("d")
        if COMPONENT.name in used:
            values[COMPONENT] = Value(writer, writer.load("place", component))
        for k, symbol in enumerate(map(pair_value, range(self.n_pair_values))):
            array = writer.pair_block(f"pair_values{k}", is_complex(symbol.name))
            values[symbol] = writer.fetch("weight", array, *writer.in_block(*writer.pair_axes))
        return values


def _totals(writer: CloudWriter, is_complex: bool) -> list[p.Variable]:
    return [writer.variable("total", 0.0) for _ in range(1 + is_complex)]


def _add(term: Value, totals: Sequence[p.Variable]) -> None:
    for total, part in zip(totals, term.parts(True), strict=False):
        term.tape.assign(total, total + part, roles.Sum())


@dataclass(frozen=True)
class ComponentSumsSpec(_ComponentSpec):
    """For every pair of a block, the sum of each formula over the components."""

    _name = "ComponentSums"

    def describe(self) -> list[str]:
        return self._listed("component_sums", "has for each pair the sum over components of")

    def build(self) -> lp.TranslationUnit:
        writer = CloudWriter("component_sums", self.real_dtype, self.clouds)
        values, kinds = self._parameters(writer), self.interaction.is_complex
        with writer.parallel(*writer.pair_axes, role=roles.Tiled()) as indices:
            points = dict(sorted(zip(writer.pair_axes, indices, strict=True), reverse=True))
            totals = [_totals(writer, is_complex) for is_complex in kinds]
            summed = roles.Reduction(), roles.AtMost(self.length)
            with writer.loop("component", self.length, *summed) as component:
                values |= self._load(writer, points, component)
                terms = lower(writer, self.interaction.entries, values)
                for term, total in zip(terms, totals, strict=True):
                    _add(term, total)
            for k, total in enumerate(totals):
                array = writer.pair_block(f"component_sums{k}", kinds[k], is_output=True)
                value = Value(writer, *map(writer.read, total))
                writer.store(value, array, *writer.in_block(*writer.pair_axes))
        return writer.program()


@dataclass(frozen=True)
class PairValuesSpec(_LongSpec):
    """For every pair of a block, each formula. It is zero for a pair that is dropped."""

    exclusion: str
    #: Whether a dropped pair has -inf instead.
    is_exponent: bool = False

    def describe(self) -> list[str]:
        return self._listed("pair_values", "has for each pair")

    @contextmanager
    def _pairs(self, writer: CloudWriter) -> Iterator[Sequence[Expression]]:
        if self.clouds.is_flat:
            with writer.parallel("target", "source") as pair:
                yield pair
            return
        # A grid has too few rows to give each source its own.
        with (
            writer.parallel("target", part=writer.size("n_parts")) as (target,),
            writer.sources(of_part=writer.size("part_length")) as source,
        ):
            yield target, source

    def build(self) -> lp.TranslationUnit:
        writer = CloudWriter("pair_values", self.real_dtype, self.clouds)
        pairs = pair_writer(writer, self.interaction)
        with self._pairs(writer) as (target, source):
            pairs.load_target(target)
            excluded = load_excluded(writer, self.exclusion, writer.counts["target"], target)
            values = (
                _exponents(pairs, source)
                if self.is_exponent
                else [value for ((value,),) in blocks(pairs, excluded, source)]
            )
            for k, value in enumerate(values):
                array = writer.pair_block(f"pair_values{k}", self.interaction.is_complex[k], True)
                writer.store(value, array, *writer.in_block(*writer.pair_axes))
        return writer.program()


def _exponents(pairs: PairWriter, source: Expression) -> Iterator[Value]:
    pairs.load_source(source)
    pairs.measure()
    for ((entry,),) in pairs.kernels:
        (value,) = pairs.evaluate([pairs.in_squares(pairs.conditioned(entry))])
        if pairs.may_be_singular([(entry, sp.S.One)]):
            limit, exists = pairs.limit(entry, sp.S.One)
            value = pairs.is_regular(value).select(
                "!=", 0, value, exists.select("!=", 0, limit, -math.inf)
            )
        yield value


@dataclass(frozen=True)
class ColumnsSpec(_ComponentSpec):
    """For each target and component, a sum over a part of the sources.

    Formula k is multiplied by the pair's value k.
    """

    _name = "Columns"

    part_length: int
    #: Whether a weight of zero must silence a formula that is not finite.
    is_guarded: bool
    is_complex: bool

    def describe(self) -> list[str]:
        terms = (f"{pair_value(k)} * ({e})" for k, e in enumerate(self.interaction.entries))
        return [f"parts has the sum over each part of the sources of {' + '.join(terms)}"]

    def build(self) -> lp.TranslationUnit:
        writer = CloudWriter("columns", self.real_dtype, self.clouds)
        values, n_parts = self._parameters(writer), writer.size("n_parts")
        shape = n_parts, writer.most("target"), self.length
        parts = writer.block("parts", shape, self.is_complex, is_output=True)
        with writer.parallel(
            "target", "component", role=roles.Tiled(), part=n_parts, component=self.length
        ) as (target, component):
            totals = _totals(writer, self.is_complex)
            summed = [
                roles.Reduction(),
                *[roles.AtMost(self.part_length)] * (not self.clouds.is_flat),
            ]
            with writer.sources(*summed, of_part=self.part_length) as source:
                values |= self._load(writer, {"target": target, "source": source}, component)
                terms = []
                for k, factor in enumerate(lower(writer, self.interaction.entries, values)):
                    weight = values[pair_value(k)]
                    if self.is_guarded:
                        size = weight if weight.is_real else weight.norm_squared()
                        factor = size.select("==", 0, 0, factor)
                    terms.append(weight * factor)
                _add(reduce(Value.__add__, terms), totals)
            total = Value(writer, *map(writer.read, totals))
            writer.store(total, parts, *writer.in_block("part", "target", "component"))
        return writer.program()


@dataclass(frozen=True)
class MergePartsSpec(KernelSpec):
    """The sum of the parts, for each target and component."""

    is_irregular = True

    clouds: Clouds
    length: int
    is_complex: bool

    def build(self) -> lp.TranslationUnit:
        writer = CloudWriter("merge_parts", self.real_dtype, self.clouds)
        n_parts = writer.size("n_parts")
        shape = n_parts, writer.most("target"), self.length
        parts = writer.block("parts", shape, self.is_complex, is_output=False)
        result = writer.output("result", (writer.counts["target"], self.length), self.is_complex)
        with writer.parallel("target", "component", is_flat=True, component=self.length) as place:
            totals = _totals(writer, self.is_complex)
            exists = if_(writer.local["target"], "<", writer.count("target"), 1, 0)
            exists = writer.variable("exists", exists, INDEX)
            with writer.loop("part", n_parts, roles.Reduction()) as writer.local["part"]:
                at = writer.in_block("part", "target", "component")
                _add(writer.fetch("term", parts, *at), totals)
            for k, total in enumerate(totals):
                entry = writer.entry(result, *place, *[k] * self.is_complex)
                writer.assign(entry, total, when=exists)
        return writer.program()
