"""What a schedule did, as a Python script with comments."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

import loopy as lp

from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.verdicts import verdicts_on_plain
from kernelgen.transforms.passes.sums.split_reduction import may_split
from kernelgen.transforms.schedule import Schedule
from kernelgen.transforms.steps import Step


class Explanation(str):
    """Text, which shows as it prints."""

    __repr__ = str.__str__


def comment(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=f"# {indent}", subsequent_indent=f"# {indent}  ")


def _within(taken: Iterable[Step], indent: str) -> Iterator[str]:
    """What one of our own transforms did in turn. Its own steps have no name outside it."""
    for step in taken:
        call = step.call.partition(" = ")[2]
        if step.purpose:
            yield from comment(f"{call.partition('(')[0]}: {step.purpose}", indent)
            yield from _within(step.inner, indent + "  ")
        else:
            yield f"# {indent}{call}"


def lines_of(taken: Iterable[Step], sequential: Mapping[str, str]) -> Iterator[str]:
    for step in taken:
        yield from comment(step.purpose) if step.purpose else ()
        yield step.call
        yield from _within(step.inner, "  ")
    for loop, reason in sequential.items():
        yield from comment(f"Loop {loop} stays sequential: {reason}.")


def script(
    taken: Sequence[Step], sequential: Mapping[str, str], remarks: Iterable[str]
) -> Explanation:
    imports = ["import loopy as lp", *sorted({step.source for step in taken} - {""}), ""]
    notes = [line for remark in remarks for line in comment(remark)]
    lines = [*imports * bool(taken), *notes, *lines_of(taken, sequential)]
    return Explanation("\n".join(lines or comment("There is nothing to schedule.")))


def account_of(plain: lp.TranslationUnit, schedule: Schedule) -> str:
    """The same for a plain program, whose roles say which loops are parallel."""
    kernel = plain.default_entrypoint
    with steps.recording() as taken:
        schedule.apply(plain)
    (whole,) = taken
    sequential = dict(verdicts_on_plain(plain))
    if schedule.parts > 1 and may_split(kernel):
        for loop in nest.loops_with(kernel, roles.Reduction):
            sequential[loop] += f". Its blocks are dealt to {schedule.parts} parts"
    return "\n".join([*comment(f"The kernel {kernel.name}."), *lines_of([whole], sequential)])
