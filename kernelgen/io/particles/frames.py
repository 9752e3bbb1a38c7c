"""Choose one frame of a trajectory."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from kernelgen.errors import InputError

Frame = TypeVar("Frame")


@dataclass
class FrameChoice:
    """One choice may serve several files, of which those with a single frame pass over it."""

    index: int | None = None
    #: How the user gives the index, for messages.
    spelling: str = "frame="
    has_met_several: bool = False

    def pick(self, frames: Iterable[Frame]) -> Frame:
        """Go through all the frames, and hold no more of them than needed."""
        index, count = self.index or 0, 0
        kept: deque[Frame] = deque()
        for count, frame in enumerate(frames, 1):
            if index < 0 or count <= index + 1:
                kept.append(frame)
            if len(kept) > max(-index, 1):
                kept.popleft()
        if not count:
            raise InputError("the file has no particles")
        if count > 1 and (self.index is None or not -count <= index < count):
            raise InputError(
                f"the file has {count:,} frames; choose one from {self.spelling}0 to "
                f"{self.spelling}{count - 1}, or {self.spelling}-1 for the last"
            )
        self.has_met_several |= count > 1
        return kept[0]

    def check_met(self, file: object) -> None:
        """Once all the files are read, refuse an index that none of them had."""
        if self.index not in (None, 0, -1) and not self.has_met_several:
            raise InputError(f"{file}: the file has 1 frame; leave out {self.spelling}{self.index}")
