"""A plan: steps over named arrays, as plain data. It knows no device and no schedule."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime.backend import Array, Device
from kernelgen.runtime.libraries.transform import Transform

Shape: TypeAlias = tuple[int, ...]
#: An array, or a tuple of columns to put side by side.
Source: TypeAlias = Array
#: Factors, each a number or the name of a scalar. A size so follows the chunk that is running.
Size: TypeAlias = tuple[str | float, ...]
#: Mostly numbers, which kernels take by name.
Scalars: TypeAlias = dict[str, Any]


def shape_of(source: Source) -> Shape:
    return (source[0].shape[0], len(source)) if isinstance(source, tuple) else tuple(source.shape)


def value_of(size: Size, scalars: Scalars) -> Any:
    product: Any = 1
    for factor in size:
        product *= scalars[factor] if type(factor) is str else factor
    return product


@dataclass(slots=True)
class Launch:
    """Run a kernel. It takes each argument from the plan's array or scalar of the same name."""

    spec: KernelSpec
    #: The lengths of the parallel loops together, and of the reduction. They choose the schedule.
    iterations: Size
    terms: Size = ()
    #: The arithmetic operations of one term, roughly. They decide the length of a chunk.
    weight: float = 0
    #: The arrays that have another name in the plan.
    arrays: Mapping[str, str] = field(default_factory=dict)
    #: The scalars that only this step has: those that are fixed, and those that follow the chunk.
    scalars: Scalars = field(default_factory=dict)
    sizes: Mapping[str, Size] = field(default_factory=dict)
    #: Whether it only prepares or finishes the real work, so that it is not tuned.
    is_auxiliary: bool = False
    #: Values of its loops' bounds to count its work by, where it reads those from memory.
    typical: Scalars = field(default_factory=dict)

    def scalars_in(self, scalars: Scalars) -> Scalars:
        values = scalars | self.scalars
        for name, size in self.sizes.items():
            values[name] = value_of(size, scalars)
        return values


@dataclass(slots=True)
class Scratch:
    """Declare arrays that carry values from step to step, by their shapes and types."""

    arrays: Mapping[str, tuple[Size, np.dtype]]


@dataclass(slots=True)
class Add:
    """Add one array to another."""

    source: str
    total: str


@dataclass(slots=True)
class Sort:
    """Write the int32 positions of integer keys in their sorted order. A negative key is first."""

    keys: str
    order: str
    #: Whether equal keys must stay in their order.
    is_stable: bool = True


@dataclass(slots=True)
class Scan:
    """Write the running sums of an int32 array, each with its own term."""

    terms: str
    sums: str


@dataclass(slots=True)
class Readback:
    """Let Python turn some rows of an array into scalars, or raise.

    Unlike a host step it can be replayed, for as long as it gives the same scalars.
    """

    #: What it does, in words for a reader of exported code.
    purpose: str
    array: str
    rows: slice
    decide: Callable[[np.ndarray], Scalars]


@dataclass(slots=True)
class Fourier:
    """Transform each row of an array."""

    transform: Transform
    source: str
    result: str


@dataclass(slots=True)
class Progress:
    """Say what share of a host step's work is done."""

    done: float


@dataclass(slots=True)
class HostStep:
    """Let Python look at results, and raise, define arrays or yield the steps that come next.

    A loop that the host decides is a generator here. Each step has run when it resumes.
    """

    #: What it does, in words for a reader of exported code.
    purpose: str
    decide: Callable[[Host], Iterable[Step] | None]
    #: The steps that it typically yields, for inspection that runs nothing.
    outline: Sequence[Step] = ()
    #: Whether it only turns the scalars that the setup has left into steps. A repeated bound call
    #: may then skip it, and inspection may take its steps without running them.
    is_settled: bool = False
    #: Whether it holds nothing of one call's own. If it ends the plan, a replay may then repeat
    #: the launches before it, and hand over to it.
    is_reusable: bool = False


class Host(Protocol):
    """What a host step sees of the running plan."""

    scalars: Scalars

    @property
    def device(self) -> Device:
        """Where the plan runs, for a step that weighs one way of working against another."""

    @property
    def is_sample(self) -> bool:
        """Whether inspection runs only a part of the work, so that results mean nothing."""

    def fetch(self, name: str, count: int | None = None) -> np.ndarray:
        """An array on the host, or its first `count` rows. This waits for the device."""

    def extremes(self, name: str) -> tuple[int, int]:
        """The least and the greatest of an array of integers, found where it is."""

    def define(self, name: str, array: np.ndarray, dtype: np.dtype) -> None:
        """Add or replace an input, which kernels read in this type."""

    def rename(self, old: str, new: str) -> None:
        """Give an array another name."""

    def forget(self, *names: str) -> None:
        """Free arrays that no later step needs."""

    def resize(self, name: str, rows: int) -> None:
        """Set the length of an output that no step has written yet."""

    def write(self, name: str, array: np.ndarray) -> None:
        """Overwrite an output."""

    def warn(self, message: str) -> None:
        """Give the caller a `RuntimeWarning`, even from a cluster's worker."""

    def check_room(self, shape: Shape, dtype: np.dtype, copies: int, what: str) -> None:
        """Refuse the call unless the device can hold this many such arrays at once."""

    def work_at_once(self) -> float:
        """The operations that the device does in under a second."""


@dataclass(slots=True)
class ChunkAxis:
    """An index along which a plan's steps may run a chunk at a time."""

    #: The scalar that is in proportion to the chunk's length.
    count: str
    #: The arrays to cut, each with its dimension. The first is as long as the axis, and another
    #: may be a multiple of that. None stands for as many leading dimensions as make `count`.
    arrays: Mapping[str, int | None]
    #: The scalar that tells a chunk its start, and the scalars and arrays that hold indices along
    #: this axis, which a chunk counts from its start.
    first: str | None = None
    indices: tuple[str, ...] = ()
    #: The longest chunk, also for each of the device's cores, and the shortest that is worth it.
    most: int = 2**30
    most_per_core: float = math.inf
    least: int = 1
    #: The scalar that holds the chunks' bounds, where the work is uneven and a host step cuts.
    edges: str | None = None
    #: For the axis of a reduction: the outputs that every chunk writes whole, and how to merge two.
    merged: tuple[str, ...] = ()
    merge: np.ufunc = np.add


class Slice(NamedTuple):
    """A part of the array `name`, along one dimension."""

    name: str
    dimension: int
    start: int
    stop: int


class Blocks(NamedTuple):
    """How to deal a plan to workers that each run its setup, and gain from close points."""

    #: The scalar that counts the rows of a block.
    length: str
    #: The inputs that have such rows, as all outputs do. The first holds the points.
    arrays: tuple[str, ...]


@dataclass(slots=True)
class Plan:
    """A plan may be a step of another, and then also sees that one's arrays and scalars."""

    steps: Sequence[Step] = ()
    scalars: Scalars = field(default_factory=dict)
    #: The caller's arrays, each with the type that kernels read.
    inputs: dict[str, tuple[Source, np.dtype]] = field(default_factory=dict)
    #: The shape and type of each result, in the order in which the caller gets them.
    outputs: dict[str, tuple[Shape, np.dtype]] = field(default_factory=dict)
    #: Outermost first. A later axis is cut only where a chunk of the earlier is still too much.
    axes: Sequence[ChunkAxis] = ()
    #: The steps that need only the geometry. They come before any chunk, and run once at `bind`.
    setup: Sequence[Step] = ()
    #: This plan's own names for arrays of the plan around it.
    views: Mapping[str, str | Slice] = field(default_factory=dict)
    #: For a cluster, in the place of the first axis.
    blocks: Blocks | None = None
    #: The inputs that are the same in all calls of one kind, so that a replay may keep them.
    constants: tuple[str, ...] = ()
    #: The share of the progress bar that the setup stands for.
    setup_share: float = 0

    def after(self, geometry: Plan) -> Plan:
        """This plan with the inputs, scalars and setup of another."""
        scalars, inputs = geometry.scalars | self.scalars, geometry.inputs | self.inputs
        setup, constants = [*geometry.setup, *self.setup], geometry.constants + self.constants
        joined = replace(self, scalars=scalars, inputs=inputs, setup=setup, constants=constants)
        joined.setup_share += geometry.setup_share
        return joined


Step: TypeAlias = (
    Launch | Scratch | Add | Sort | Scan | Fourier | Readback | HostStep | Progress | Plan
)


def fetched(plan: Plan, *names: str) -> Generator[Step, None, list[np.ndarray]]:
    """For a host step: run a plan that has no axes, and return copies of some of its arrays."""
    found: list[np.ndarray] = []

    def read(host: Host) -> None:
        found.extend(host.fetch(name).copy() for name in names)

    yield replace(plan, steps=[*plan.steps, HostStep("reads the results", read)])
    return found


def typical_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, with each host step followed by its outline."""
    for step in steps:
        yield step
        if type(step) is HostStep:
            yield from typical_steps(step.outline)
