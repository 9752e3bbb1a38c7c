"""Check single pairs of a sum against mpmath, with awkward ones in the lanes beside them.

A reference kernel comes from the same lowering as the tuned one, so the two can be wrong alike.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.errors import VerificationError
from kernelgen.execution.inspection.verify import KernelArguments, Runner
from kernelgen.ir.parameters import code_name
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.reductions import REDUCTIONS
from kernelgen.particles.builders.reductions.totals import Reduction
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.checks.exact_pairs import ExactPair, arithmetic_of
from kernelgen.particles.kernels.symbols import components, stem_of
from kernelgen.symbolic.exact import UNKNOWN, Estimate
from kernelgen.symbolic.formula import substitute
from kernelgen.symbolic.notation import Lookup

_CHECKED = "sum", "min", "max", "argmin", "argmax", "logsumexp"
_SAMPLED = 6
#: The bounds are for a typical order of operations, and the kernel has its own.
_MARGIN = 8


def check_pairs(own: Any, arguments: KernelArguments, run: Runner) -> None:
    """Run a launch's sum for one of its sources, at some of its targets and at awkward ones."""
    is_direct = isinstance(own, SumSpec)
    # The others take their pairs from a batch or from other kernels, or keep more than a term.
    if is_direct and (own.clouds.is_batch or own.reduction not in _CHECKED):
        return
    if (
        not (is_direct or isinstance(own, BoxSpec))
        or own.interaction.is_long
        or not arguments["n_sources"]
    ):
        return
    spec = own if is_direct else SumSpec(own.real_dtype, own.interaction, own.strengths)
    probe = _probe(spec, arguments)
    points = probe["targets"]
    expected = [list(_expected(spec, probe, row)) for row in range(len(points))]

    # Alone, the ordinary pairs take the quick path. Among the others they take the careful one.
    ordinary, everything = np.arange(_SAMPLED), np.arange(len(points))
    for rows, with_specials in ((ordinary, False), (everything, False), (everything, True)):
        rows = np.resize(rows, 67)
        places, trial = np.arange(len(rows)), _with_targets(spec, probe, rows)
        if with_specials:
            specials = [np.nan, np.inf, np.finfo(spec.real_dtype).max, -np.inf]
            trial["targets"][2::5, 0] = np.resize(specials, len(places[2::5]))
            places = np.delete(places, places[2::5])
        results = np.hstack(run(spec, trial)[: len(spec.strengths)])
        for result, row in zip(results[places], rows[places], strict=True):
            for got, exact in zip(result, expected[row], strict=True):
                if not exact.admits(got, _MARGIN):
                    raise VerificationError(
                        f"the kernel disagrees with mpmath: for the target {points[row].tolist()} "
                        f"and the source {probe['sources'][0].tolist()} it gives {got}, "
                        f"and the value is {complex(exact.value) if got.imag else exact.value}"
                    )


def _per_point(spec: SumSpec, side: str) -> list[str]:
    """The arrays with a row for each point of one side."""
    data = getattr(spec.interaction, f"{side}_data")
    names = [f"{side}s", *(code_name(side, k, name) for k, (name, _) in enumerate(data))]
    if side == "source":
        return names + [f"strengths{strengths.array}" for strengths in spec.strengths]
    results = (f"result{g}" for g in range(len(spec.strengths)))
    return [*names, "centers", "target_to_source", *results, "intruders"]


def _probe(spec: SumSpec, arguments: KernelArguments) -> KernelArguments:
    """The arguments for one source. The first targets are a sample of the launch's own."""
    chosen = np.linspace(0, arguments["n_targets"] - 1, _SAMPLED).astype(int)
    probe = {name: value for name, value in arguments.items() if not isinstance(value, np.ndarray)}
    probe |= {stem: arguments[stem] for stem, _ in spec.interaction.tables.values()}
    for side, rows in (("target", chosen), ("source", [arguments["n_sources"] // 2])):
        for name in (name for name in _per_point(spec, side) if name in arguments):
            probe[name] = arguments[name][rows].reshape(len(rows), -1)
    # With these, no target leaves the source out.
    probe |= {"n_sources": 1, "first_target": 1}
    probe["target_to_source"] = np.full(_SAMPLED, -1, np.int32)
    if spec.interaction.order is not None:
        return probe

    (source,), sampled = probe["sources"], probe["targets"]
    step, along_axis = sampled[0] - source, source.copy()
    along_axis[0] = sampled[1, 0]
    with np.errstate(all="ignore"):
        awkward = [source, np.nextafter(source, np.inf), along_axis]
        awkward += [source + factor * step for factor in (1e-4, 1e-2, 1e2, 1e6)]
    probe = _with_targets(spec, probe, np.arange(_SAMPLED + len(awkward)) % _SAMPLED)
    probe["targets"][_SAMPLED:] = awkward
    return probe


def _with_targets(spec: SumSpec, probe: KernelArguments, rows: np.ndarray) -> KernelArguments:
    chosen = {name: probe[name][rows] for name in _per_point(spec, "target") if name in probe}
    return probe | chosen | {"n_targets": len(rows)}


def _values(spec: SumSpec, probe: KernelArguments, row: int) -> dict[sp.Symbol, complex]:
    """The parameters and the pair's data, as the kernel gets them."""
    values, real_dtype = {}, spec.real_dtype.type
    for k, name in enumerate(spec.interaction.parameters):
        stem = code_name("p", k, name)
        keys = [stem] if stem in probe else [f"{stem}_re", f"{stem}_im"]
        parts = [float(real_dtype(probe[key])) for key in keys]
        values[sp.Symbol(name)] = complex(*parts) if parts[1:] else parts[0]
    for side, index in (("target", row), ("source", 0)):
        for k, (name, width) in enumerate(getattr(spec.interaction, f"{side}_data")):
            array = probe[code_name(side, k, name)]
            values |= zip(components(name, width), array[index].tolist(), strict=True)
    return values


def _expected(spec: SumSpec, probe: KernelArguments, row: int) -> Iterator[Estimate]:
    """Each number of the target's results, in order."""
    order, target = spec.interaction.order, probe["targets"][row].tolist()
    center = target if order is None else probe["centers"][row].tolist()
    source = probe["sources"][0].tolist()
    known = _values(spec, probe, row)
    stand_ins = {
        each: sp.Symbol(str(each)) for e in spec.interaction.entries for each in e.atoms(Lookup)
    }
    for lookup, symbol in stand_ins.items():
        stem, shape = spec.interaction.tables[stem_of(lookup.args[0])]
        place = tuple(int(index.xreplace(known)) for index in lookup.args[1:])
        is_inside = all(0 <= k < length for k, length in zip(place, shape, strict=True))
        known[symbol] = probe[stem].reshape(shape)[place].item() if is_inside else np.nan
    pair = ExactPair(center, source, known, arithmetic_of(spec.real_dtype))
    is_finite = np.isfinite([*target, *center, *source]).all()
    for kernel, given in zip(spec.interaction.kernels, spec.strengths, strict=True):
        shape = len(kernel[0]), given.count
        weights = probe[f"strengths{given.array}"] if given.array is not None else np.ones(shape)
        for entries in kernel:
            values = [
                UNKNOWN
                if not is_finite
                else pair.value(entry)
                if order is None
                else pair.expanded(entry, target, order)
                for entry in (substitute(each, stand_ins) for each in entries)
            ]
            for side in weights.reshape(shape).T.tolist():
                yield _reduced(REDUCTIONS[spec.reduction], pair, values, side)


def _reduced(
    reduction: type[Reduction],
    pair: ExactPair,
    values: list[Estimate | None],
    weights: Sequence[complex],
) -> Estimate:
    """What a reduction makes of its only term."""
    mp, evaluation, first = pair.mp, pair.evaluation, values[0]
    if any(value and value.error == np.inf for value in values) or not np.isfinite(weights).all():
        return UNKNOWN
    if reduction.index_dtype:
        return Estimate(mp.mpf(0 if first else -1))
    if any(value and mp.isnan(value.value) for value in values):
        return Estimate(mp.nan) if all(weights) else UNKNOWN
    if reduction.is_linear:
        pairs = zip(values, map(Estimate, map(mp.convert, weights)), strict=True)
        return evaluation.sum([evaluation.product([v or Estimate(mp.zero), q]) for v, q in pairs])
    if first is None or weights[0].real <= 0:
        return UNKNOWN
    return evaluation.sum([first, Estimate(mp.log(weights[0]))])
