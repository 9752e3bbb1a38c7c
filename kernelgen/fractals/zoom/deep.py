"""Decide when a view needs perturbation, and gather what the kernel then reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.errors import FormulaError, InputError
from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.orbit import BLOCK_STEPS
from kernelgen.fractals.view import View
from kernelgen.fractals.zoom.contraction import Contraction
from kernelgen.fractals.zoom.difference import Difference, difference_of
from kernelgen.fractals.zoom.reference import Request, tabulate
from kernelgen.ir.dtypes import DOUBLE, SINGLE, number_type
from kernelgen.ir.plan import Plan
from kernelgen.symbolic.formula import names_in, substitute
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.parse import MAX_EXPONENT

NARROWEST = {DOUBLE: Decimal("1e-290"), SINGLE: Decimal("1e-30")}
#: The reference orbit is iterated in Python, and kept whole.
MOST_STEPS = 10**7


def is_deep(view: View, real_dtype: np.dtype, radius: float) -> bool:
    """Whether rounding would show. It grows along an orbit, so this is some way above epsilon."""
    return view._spacing < float(np.finfo(real_dtype).eps) ** 0.8 * _scale(view, radius)


def _scale(view: View, radius: float) -> float:
    # Near zero the floats resolve c, and still not the orbit.
    return max(min(radius, 1.0), *(abs(float(part)) for part in view.center))


def difference_for(
    view: View,
    formulas: Sequence[sp.Expr],
    numbers: Mapping[str, complex],
    real_dtype: np.dtype,
    radius: float,
    max_iter: int,
    find_contraction: Callable[[], Contraction],
) -> Difference | None:
    """The difference formula if the view needs one. Raises where the picture would be blocky."""
    if not all(view.shape):
        return None
    info = np.finfo(real_dtype)
    if (
        not is_deep(view, real_dtype, radius)
        and find_contraction().spacing >= float(info.eps) ** 0.8
    ):
        return None
    advice = "widen the view" + " or use dtype='float64'" * (real_dtype == SINGLE)
    if view.width < NARROWEST[real_dtype]:
        raise InputError(
            f"the view is {view.width:.3g} wide, and the limit in {real_dtype} is "
            f"{NARROWEST[real_dtype]:g}; {advice}"
        )
    try:
        if max_iter > MOST_STEPS:
            raise InputError(f"max_iter is {max_iter}, and its limit there is {MOST_STEPS}")
        if radius > float(info.max) ** 0.4:
            raise InputError(f"the radius is above {float(info.max) ** 0.4:.1g}")
        return difference_of(*(_with_whole_powers(each, numbers) for each in formulas))
    except (FormulaError, InputError) as error:
        is_resolved = view._spacing >= 4 * float(info.eps) * _scale(view, radius)
        if is_resolved and find_contraction().decisive_spacing >= 4 * float(info.eps):
            return None
        how = "have orbits that come" if is_resolved else "are"
        raise type(error)(
            f"pixels {view._spacing:.3g} apart {how} closer than {real_dtype} resolves, and "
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


def zoom_of(request: Request, images: Sequence[Mapping[str, Any]]) -> Plan:
    """The kernel's arguments for the references of the images, each given by its parameters."""
    tables = tabulate(
        tuple(replace(request, parameters=tuple(values.items())) for values in images)
    )
    offsets = np.cumsum([0, *(len(table.rows) for table in tables)])
    rows = tables[0].rows if len(tables) == 1 else np.concatenate([table.rows for table in tables])
    inputs = {
        "reference": (rows, request.real_dtype),
        "origins": (offsets[:-1], INDEX),
        "starts": (np.array([table.starts for table in tables]), INDEX),
        "periods": (np.array([table.period for table in tables]), INDEX),
        "jumps": (
            np.array([table.jump for table in tables]),
            number_type(request.real_dtype, True),
        ),
    }
    if request.difference.constants:
        constants = np.array([table.constants for table in tables])
        inputs["constants"] = constants, number_type(request.real_dtype, True)
    reach = min(table.reach for table in tables)
    return Plan(scalars={"n_reference": len(rows), "n_leaps": reach // BLOCK_STEPS}, inputs=inputs)
