"""The first steps of a deep zoom, where skipping does not pay.

While they keep close to the reference, all pixels read the same row, which spares each its own
loads and its test for rebasing. They rebase together, and only at an orbit's last row.
"""

from collections.abc import Sequence

import pymbolic.primitives as p

from kernelgen.fractals.orbit import BLOCK_STEPS, Variable, is_set, taxicab
from kernelgen.fractals.zoom.kernels.steppers import FloatStepper, WideVariable
from kernelgen.fractals.zoom.wide import WideValue
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


def run_in_lockstep(
    floats: FloatStepper,
    state: Sequence[WideVariable],
    place: p.Variable,
    count: p.Variable,
    alive: p.Variable,
    floor: Value,
) -> None:
    """Take blocks of steps from the start, for as long as each ends with |delta| above `floor`."""
    writer, (first, _) = floats.writer, floats.spans[1]
    rooms = writer.input("rooms", (floats.n_rows,))
    kept = [Variable("close_delta", each.read().rounded()) for each in state]
    room = writer.load("first_room", rooms[floats.spans[0][0]])
    starts_close = p.If(p.Comparison(taxicab(kept[0].read()).re, "<=", room), alive, 0)
    accepted = writer.variable("close", starts_close, INDEX)
    has_moved = writer.variable("moved", 0, INDEX)
    row = writer.variable("shared_row", floats.spans[0][0], INDEX)
    with writer.loop("block", writer.size("n_leaps")):
        writer.comment(f"Blocks of {BLOCK_STEPS} steps, while all read one row of the reference.")
        trial = [Variable("trial", each.read()) for each in kept]
        with writer.loop("step", BLOCK_STEPS, roles.Unrolled()):
            wraps, here = floats.is_last(row), writer.read(row, "here")
            offset = floats.columns(here, "last")[floats.difference.anchors[0]]
            jump = offset.map(lambda part: writer.select(wraps, "!=", 0, part, 0.0))
            there = writer.load("there", p.If(is_set(wraps), first, here), INDEX)
            delta, *tangents = (each.read() for each in trial)
            new = floats.advance(delta + jump, tangents, floats.columns(there))
            fits = p.Comparison(taxicab(new[0]).re, "<=", writer.load("room", rooms[there + 1]))
            writer.assign(accepted, p.If(fits, accepted, 0))
            writer.assign(row, there + 1)
            for variable, value in zip(trial, new, strict=True):
                variable.assign(value)
        is_large = p.Comparison(taxicab(trial[0].read()).re, ">=", floor.re)
        writer.assign(accepted, p.If(is_large, accepted, 0), roles.Exit())
        for variable, tried in zip(kept, trial, strict=True):
            variable.assign(tried.read(), accepted)
        writer.assign(place, p.If(is_set(accepted), row, place))
        writer.assign(count, count + BLOCK_STEPS * accepted)
        writer.assign(has_moved, p.If(is_set(accepted), 1, has_moved))
    for wide, variable in zip(state, kept, strict=True):
        wide.assign(WideValue.of_float(variable.read()), has_moved)
