"""The arrays of a call that have a row for each point, and the batch that they make together."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.plan import Shape
from kernelgen.particles.builders.chunks import Layout
from kernelgen.particles.builders.clouds import FEW_TARGETS, ONE_CLOUD, RAGGED_TARGETS, Clouds
from kernelgen.particles.builders.reductions.totals import Strengths

#: Clouds whose targets are within the same one of these bounds share their code.
_SMALL_CLOUDS = FEW_TARGETS, 32, 128, 256, 512


class Rows:
    """A side is "target" or "source". An array's key is the kernels' name for it."""

    def __init__(self, targets: Shape, sources: Shape) -> None:
        """The shapes of the points, without the axis of coordinates."""
        self.counts = {"target": targets[-1], "source": sources[-1]}
        #: The number of batch axes.
        self.rank = max(len(targets), len(sources)) - 1
        self.is_ragged = False
        #: The batch axes of each array, by its key.
        self.leading: dict[str, Shape] = {"targets": targets[:-1], "sources": sources[:-1]}
        self._keys = {"target": ["targets"], "source": ["sources"]}
        self._names: dict[str, str] = {}

    def add(self, side: str, key: str, name: str, shape: Shape, has_width: bool | None) -> None:
        """`has_width` is whether an axis of components comes last, or None if one of 1 may."""
        if has_width is None:
            is_clear = self.counts[side] != 1 or len(shape) == self.rank + 2
            has_width = len(shape) > 1 and shape[-1] == 1 and is_clear
        *leading, count = shape[:-1] if has_width else shape
        if count != self.counts[side] or len(leading) > self.rank:
            raise self.wrong_length(side, name, shape)
        self.leading[key], self._names[key] = tuple(leading), name
        self._keys[side].append(key)

    def wrong_length(self, side: str, name: str, shape: Shape) -> InputError:
        return InputError(
            f"{name} has shape {shape}, and needs one row for each of the "
            f"{self.counts[side]} {side}s"
        )

    @cached_property
    def batch(self) -> Shape:
        """The batch axes of the results. Ask after the last array of the geometry."""
        try:
            return np.broadcast_shapes(*self.leading.values()) if self.rank else ()
        except ValueError:
            listed = (f"{s} of {self._names.get(key, key)}" for key, s in self.leading.items() if s)
            raise InputError(f"the batch axes do not broadcast: {', '.join(listed)}") from None

    def varies(self, leading: Shape) -> tuple[bool, ...]:
        """Along which of its batch axes an array is not broadcast."""
        return tuple(
            a == b for a, b in zip(leading, self.batch[self.rank - len(leading) :], strict=True)
        )

    def layout(self) -> Layout:
        targets, sources = map(tuple, self._keys.values())
        return Layout(targets, sources, self.batch, *self.counts.values())

    def clouds(self, strengths: Sequence[Strengths] = ()) -> Clouds:
        if not self.rank:
            return (
                Clouds(most_targets=RAGGED_TARGETS, is_ragged=True) if self.is_ragged else ONE_CLOUD
            )
        leading = {key: self.varies(shape) for key, shape in self.leading.items()}
        leading |= {f"strengths{s.array}": s.leading for s in strengths if s.array is not None}
        most = next((bound for bound in _SMALL_CLOUDS if self.counts["target"] <= bound), None)
        return Clouds(self.rank, tuple(leading.items()), most)
