"""Decide when a view needs perturbation, and plan it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np
import sympy as sp

from kernelgen.errors import FormulaError, InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.fractals import measures
from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.iteration import EscapeSpec
from kernelgen.fractals.orbit import BLOCK_STEPS
from kernelgen.fractals.view import View
from kernelgen.fractals.zoom.contraction import Contraction
from kernelgen.fractals.zoom.formulas.difference import Difference, difference_of
from kernelgen.fractals.zoom.kernels.follow import SKIPS, STEPS
from kernelgen.fractals.zoom.kernels.specs import FollowSpec, MeasureSpec
from kernelgen.fractals.zoom.references import tables
from kernelgen.fractals.zoom.references.lengths import wide_number
from kernelgen.fractals.zoom.references.precise import Center
from kernelgen.ir.dtypes import DOUBLE, SINGLE
from kernelgen.ir.plan import Host, HostStep, Launch, Plan, Progress, Scratch, Size, Step
from kernelgen.symbolic.formula import names_in, substitute
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.parse import MAX_EXPONENT

#: In a narrower view, a distance would underflow.
_NARROWEST_DISTANCES = {DOUBLE: Decimal("1e-290"), SINGLE: Decimal("1e-30")}
#: A large picture of this width is deep, and a small one has as much detail within its pixels.
_DEEP_AT_ANY_SIZE = 1e-9
#: The turns of one launch, which is then short enough for Ctrl-C to answer.
_TURNS = 256


def is_deep(view: View, real_dtype: np.dtype, radius: float) -> bool:
    """Whether rounding would show. It grows along an orbit, so this is some way above epsilon."""
    scale = _scale(view, radius)
    is_fine = view._spacing < float(np.finfo(real_dtype).eps) ** 0.8 * scale
    return is_fine or (real_dtype == DOUBLE and view.width < _DEEP_AT_ANY_SIZE * scale)


def _scale(view: View, radius: float) -> float:
    # Near zero the floats resolve c, and still not the orbit.
    return max(min(radius, 1.0), *(abs(float(part)) for part in view.center))


def difference_for(
    view: View,
    spec: EscapeSpec,
    numbers: Mapping[str, complex],
    radius: float,
    find_contraction: Callable[[], Contraction],
) -> Difference | None:
    """The difference formula if the view needs one. Raises where the picture would be blocky."""
    real_dtype, info = spec.real_dtype, np.finfo(spec.real_dtype)
    if (
        not is_deep(view, real_dtype, radius)
        and find_contraction().spacing >= float(info.eps) ** 0.8
    ):
        return None
    if "distance" in spec.outputs and view.width < _NARROWEST_DISTANCES[real_dtype]:
        raise InputError(
            f"the view is {view.width:.3g} wide, and below {_NARROWEST_DISTANCES[real_dtype]:g} "
            f"{real_dtype} cannot hold its distances; use output='pixel_distance'"
        )
    try:
        if spec.until is not None:
            raise InputError("it has a condition in until=")
        if radius > float(info.max) ** 0.4:
            raise InputError(f"the radius is above {float(info.max) ** 0.4:.1g}")
        formula, start = (_with_whole_powers(each, numbers) for each in (spec.formula, spec.start))
        return difference_of(formula, start, spec.complex_names)
    except (FormulaError, InputError) as error:
        is_resolved = view._spacing >= 4 * float(info.eps) * _scale(view, radius)
        if is_resolved and find_contraction().decisive_spacing >= 4 * float(info.eps):
            return None
        how = "have orbits that come" if is_resolved else "are"
        advice = "widen the view" + " or use dtype='float64'" * (real_dtype == SINGLE)
        raise type(error)(
            f"pixels {view._exact_spacing:.3g} apart {how} closer than {real_dtype} resolves, and "
            f"deep zoom cannot serve this call: {error}; change that, or {advice}"
        ) from None


def _with_whole_powers(formula: sp.Expr, numbers: Mapping[str, complex]) -> sp.Expr:
    """z**p is a polynomial where p is a whole number, and then p's value decides the code."""
    names = names_in(power.exp for power in formula.atoms(sp.Pow) if power.base.has(Z, C))
    whole = {
        sp.Symbol(name): sp.Integer(int(value.real))
        for name, value in numbers.items()
        if name in names and abs(value) <= MAX_EXPONENT and value == int(value.real)
    }
    return substitute(formula, whole)


def deepened(
    plain: Plan,
    spec: EscapeSpec,
    view: View,
    images: Sequence[Mapping[str, complex]],
    call: CallArrays,
) -> Plan:
    """The plan of a view's plain steps, with perturbation in their place.

    The spec has the difference formula, and each image is given by its parameters.
    """
    assert spec.difference
    radius, max_iter = plain.scalars["radius"], plain.scalars["max_iter"]
    request = tables.Request(
        tuple(Center(spec.difference, tuple(each.items()), view.center, radius) for each in images),
        view._exact_spacing,
        math.ceil(math.log2(math.hypot(*view.shape) / 2)),
        max_iter + measures.SETTLING + 2,
        spec.real_dtype,
    )
    with call.progress_of_planning() as show:
        found = tables.tables_for(request, show)

    spacing = wide_number(request.spacing).mantissa.item()
    scalars = plain.scalars | found.scalars | {"n_steps": measures.SETTLING + 3}
    scalars |= {"spacing_re": spacing, "spacing_im": -spacing if view.flip else spacing}
    inputs = plain.inputs | {name: (array, array.dtype) for name, array in found.arrays.items()}
    axes = [*plain.axes]
    if spec.batched:
        own = {name: 0 for name in tables.PER_IMAGE if name in inputs}
        axes[0] = replace(axes[0], arrays={**axes[0].arrays, **own})
    return Plan(_steps(spec, max_iter), scalars, inputs, plain.outputs, axes)


def _steps(spec: EscapeSpec, max_iter: int) -> list[Step]:
    follow, pixels = spec.as_part(FollowSpec), spec.sizes
    turns = min(2 + max_iter // SKIPS, _TURNS)
    # Orbits in lockstep are not watched for a cycle, so that should end well before a launch does.
    blocks = min(max_iter, _TURNS * STEPS // 2) // BLOCK_STEPS
    scalars = {"first_turn": 0, "n_turns": turns, "n_leaps": blocks}
    launch = Launch(follow, pixels, weight=follow.step_work * STEPS * turns, scalars=scalars)
    scratch: dict[str, tuple[Size, np.dtype]] = {
        "wide_states": ((follow.n_states, *pixels), spec.real_dtype),
        "places": ((2, *pixels), INDEX),
        "steps_left": (pixels, INDEX),
    }
    purpose = "launches the kernel before it again, with a later first_turn, until steps_left is 0"
    steps: list[Step] = [Scratch(scratch), launch, HostStep(purpose, partial(_rounds, launch))]
    if not follow.results:
        steps.append(Launch(spec.as_part(MeasureSpec), pixels, is_auxiliary=True))
    return steps


def _rounds(launch: Launch, host: Host) -> Iterator[Step]:
    while left := host.extremes("steps_left")[1]:
        yield Progress(1 - left / host.scalars["max_iter"])
        taken = launch.scalars["first_turn"] + launch.scalars["n_turns"]
        launch = replace(launch, scalars=launch.scalars | {"first_turn": taken, "n_leaps": 0})
        yield launch
