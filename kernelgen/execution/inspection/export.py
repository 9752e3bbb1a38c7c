"""A plan's kernels as one text, with all that it takes to launch them elsewhere."""

import re
import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from kernelgen.codegen import compiler
from kernelgen.codegen.emit import check_name, count_of
from kernelgen.errors import InputError
from kernelgen.execution.inspection.walks import TargetOf
from kernelgen.execution.scope import Scope
from kernelgen.ir.plan import Add, Fourier, HostStep, Launch, Plan, Readback, Scan, Sort, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.runtime.code import Code, Count, Stage, evaluate, printed
from kernelgen.transforms import nest, roles

_WIDTH = 96


def _evaluated(counts: Iterable[Count], sizes: dict[str, int]) -> tuple[int, ...]:
    try:
        return tuple(evaluate(count, sizes) for count in counts)
    except KeyError as error:
        raise InputError(f"pass the size {error.args[0]} by keyword") from None


@dataclass(frozen=True)
class Argument:
    """One argument of an exported kernel."""

    name: str
    dtype: np.dtype
    #: "scalar", or for an array "input", "output" or "scratch".
    kind: str
    #: What to pass, where the name does not say it.
    meaning: str = ""
    _shape: tuple[Count, ...] = field(default=(), repr=False)

    def shape(self, **sizes: int) -> tuple[int, ...]:
        """Return an array's shape for these values of the scalars, or () for a scalar."""
        return _evaluated(self._shape, sizes)


@dataclass(frozen=True)
class ExportedStep:
    """One launch of an exported kernel."""

    #: The name of the kernel function.
    name: str
    #: In the order in which the function takes them.
    arguments: tuple[Argument, ...]
    #: The greatest value of each size that the code has a limit for.
    limits: dict[str, int]
    _stage: Stage = field(repr=False)

    def launch(self, **sizes: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the groups, and the threads in each, for these values of the scalars.

        CUDA takes them as the grid and the block. OpenCL's global size is their product, axis by
        axis, and its local size is the threads.

        Raises:
            InputError: A size is missing, or is above its limit.
        """
        for name, most in self.limits.items():
            if sizes.get(name, 0) > most:
                raise InputError(
                    f"this code is for {name} up to {most}; pass `export` arrays of the larger size"
                )
        return _evaluated(self._stage.groups, sizes), tuple(self._stage.threads)


@dataclass(frozen=True)
class Export:
    """What `export` returns: code that runs without kernelgen.

    >>> import kernelgen as kg
    >>> (step,) = kg.P2P(kg.yukawa(3)).export("cuda", name="yukawa", device="gpu").steps
    >>> step.name, [argument.name for argument in step.arguments]
    ('yukawa', ['n_targets', 'n_sources', 'targets', 'sources', 'p0_lam', 'strengths0', 'result0'])
    >>> step.arguments[2].shape(n_targets=1000)
    (1000, 3)
    """

    #: The kernels, after a comment with their formulas, arguments and launches.
    source: str = field(repr=False)
    #: Launch them in this order. Steps share the arguments that have the same name. Where a call
    #: also needs the host or a library, or runs a kernel twice, the comment lists all its steps.
    steps: tuple[ExportedStep, ...]


def export(
    outline: Iterable[tuple[Step, Scope]],
    target_of: TargetOf,
    name: str | None,
) -> Export:
    """With a name, the principal kernel has it, and the names of the others start with it."""
    if name is not None:
        check_name(name)
    names: dict[KernelSpec, str] = {}
    order, kernels, steps = [], [], []
    for step, scope in outline:
        if isinstance(step, Launch) and step.spec not in names:
            own = compiler.plain_program(step.spec).default_entrypoint.name
            names[step.spec] = chosen = _new_name(own, name, step.is_auxiliary, names.values())
            target = replace(target_of(step, scope), name=None if chosen == own else chosen)
            code = compiler.tuned_code(step.spec, target)
            stages = [_exported(step.spec, code, stage) for stage in code.stages]
            kernels.append((step.is_auxiliary, _header(step.spec, stages, target.language), code))
            steps += stages
        order.append(_in_words(step, names))
    # The principal kernel comes first, with the order of all the steps.
    kernels.sort(key=lambda kernel: kernel[0])
    if kernels and order[1:]:
        kernels[0][1].extend(["", "A whole call takes these steps:"])
        kernels[0][1].extend(f"  {k}. {words}" for k, words in enumerate(order, 1))
    source = "\n".join(_comment(header) + code.source for _, header, code in kernels)
    return Export(source, tuple(steps))


def _new_name(own: str, prefix: str | None, is_auxiliary: bool, taken: Collection[str]) -> str:
    if prefix and not is_auxiliary and prefix not in taken:
        return prefix
    name = f"{prefix}_{own}" if prefix else own
    return f"{name}_{len(taken) + 1}" if name in taken else name


def _exported(spec: KernelSpec, code: Code, stage: Stage) -> ExportedStep:
    kernel, meanings = compiler.plain_program(spec).default_entrypoint, spec.meanings()
    with LOOPY_LOCK:
        limits = {
            str(nest.bounds(kernel, loop)[1]): tag.length
            for loop in kernel.inames
            for tag in kernel.iname_tags_of_type(loop, roles.AtMost)
        }
    for name, most in limits.items():
        meanings[name] = ", ".join(filter(None, [meanings.get(name), f"at most {most}"]))
    arguments = []
    for each in stage.arguments:
        name, dtype = each.name, np.dtype(each.dtype)
        if name in code.scratch:
            meaning = "passes from step to step"
            argument = Argument(name, np.dtype(np.uint8), "scratch", meaning, (code.scratch[name],))
        elif each.is_array:
            kind, shape = "output" if each.is_written else "input", kernel.arg_dict[name].shape
            argument = Argument(name, dtype, kind, meanings.get(name, ""), (*map(count_of, shape),))
        else:
            argument = Argument(name, dtype, "scalar", meanings.get(name, ""))
        arguments.append(argument)
    return ExportedStep(stage.function, tuple(arguments), limits, stage)


def _header(spec: KernelSpec, steps: list[ExportedStep], language: str) -> list[str]:
    lines = [
        *spec.describe(),
        "",
        "Arrays are contiguous, in C order. A complex one has a last axis of 2, for re and im.",
    ]
    for step in steps:
        rows = [
            (a.name, a.dtype.name + f"[{', '.join(map(printed, a._shape))}]" * bool(a._shape), a)
            for a in step.arguments
        ]
        widths = max(len(row[0]) for row in rows), max(len(row[1]) for row in rows)
        lines += ["", f"{'Then launch' if step is not steps[0] else 'Launch'} {step.name} with"]
        for name, kind, a in rows:
            notes = "; ".join(filter(None, [a.kind * (a.kind in ("output", "scratch")), a.meaning]))
            lines.append(f"  {name:{widths[0]}}  {kind:{widths[1]}}  {notes}")
        groups = ", ".join(map(printed, step._stage.groups))
        threads = ", ".join(map(str, step._stage.threads))
        if language == "cuda":
            lines.append(f"on a grid of ({groups}) blocks of ({threads}) threads.")
        else:
            lines.append(f"on ({groups}) groups of ({threads}) work-items.")
    if language != "cuda":
        lines.append(
            "The local size is that of a group, and the global size the product of the two."
        )
    return lines


def _in_words(step: Step, names: dict[KernelSpec, str]) -> str:
    match step:
        case Launch():
            renamed = [f"{own} = {name}" for own, name in step.arrays.items() if own != name]
            return names[step.spec] + f", with {', '.join(renamed)}" * bool(renamed)
        case Plan():
            views = (
                f"{own} = {v if isinstance(v, str) else f'{v.name}[..., {v.start}:{v.stop}]'}"
                for own, v in step.views.items()
            )
            return f"For the next kernel, {', '.join(views)}"
        case HostStep() | Readback():
            return f"The host {step.purpose}"
        case Sort():
            return f"A library sorts {step.keys}, and writes their order to {step.order}"
        case Scan():
            return f"A library writes the running sums of {step.terms} to {step.sums}"
        case Fourier():
            inverse = "inverse " * step.transform.inverse
            return f"A library's {inverse}FFT takes {step.source} to {step.result}"
        case Add():
            return f"A library adds {step.source} to {step.total}"
    raise TypeError(step)


def _comment(lines: list[str]) -> str:
    """Users' names are in it, so it has nothing that could end it or join lines."""
    safe = (re.sub(r"[^\w +\-*/()\[\]{}<>=.,:;'|&~!#%^`]|(?<=\*)/|(?<=/)\*", "_", n) for n in lines)
    wrapped = (
        textwrap.wrap(line, _WIDTH, subsequent_indent=" " * 8 * line.startswith(" ")) or [""]
        for line in safe
    )
    text = "\n".join(f" * {line}".rstrip() for each in wrapped for line in each)
    return f"/*{text[2:]}\n */\n"
