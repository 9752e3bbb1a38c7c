"""The near-field lists of a tree code."""

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.workspace import to_host
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed
from kernelgen.runtime.backend import ArrayLike


@eager_methods
class BoxLists(Constructed):
    """For each box in `target_boxes`, the boxes whose sources act on its targets.

    The names are boxtree's. Each argument is a one-dimensional array of integers, which is checked
    and copied once, here.

    Args:
        target_boxes: The numbers of the boxes whose targets get a result.
        box_target_starts: For each box, the index of its first target.
        box_target_counts_nonchild: For each box, the number of its own targets.
        box_source_starts: For each box, the index of its first source.
        box_source_counts_nonchild: For each box, the number of its own sources.
        source_box_starts: Where each target box's list starts in `source_box_lists`, and the end.
        source_box_lists: The numbers of the source boxes, one list after another.

    Raises:
        InputError: An index is out of range, or two target boxes share targets.

    >>> import kernelgen as kg
    >>> kg.BoxLists([0, 1], [0, 2], [2, 3], [0, 2], [2, 3], [0, 1, 3], [0, 0, 1])
    <BoxLists of 2 target boxes with 3 neighbours in all>
    """

    def __init__(
        self,
        target_boxes: ArrayLike,
        box_target_starts: ArrayLike,
        box_target_counts_nonchild: ArrayLike,
        box_source_starts: ArrayLike,
        box_source_counts_nonchild: ArrayLike,
        source_box_starts: ArrayLike,
        source_box_lists: ArrayLike,
    ) -> None:
        boxes = _read(target_boxes, "target_boxes")
        lists, starts = (
            _read(source_box_lists, "source_box_lists"),
            _read(source_box_starts, "source_box_starts"),
        )
        if len(starts) != len(boxes) + 1:
            raise InputError(
                f"source_box_starts has {len(starts)} entries, and needs {len(boxes) + 1}: one for "
                "each of target_boxes, and the end"
            )
        if (np.diff(starts) < 0).any() or starts[-1] > len(lists):
            raise InputError(
                f"source_box_starts must not fall, nor pass the {len(lists)} of source_box_lists"
            )
        targets = _ranges(
            "target", box_target_starts, box_target_counts_nonchild, boxes, "target_boxes"
        )
        self._sources = _ranges(
            "source", box_source_starts, box_source_counts_nonchild, lists, "source_box_lists"
        )
        self._sources_before = np.r_[0, np.cumsum(self._sources[:, 1] - self._sources[:, 0])]
        self._runs, self._runs_before = _joined(self._sources, starts)

        filled = np.flatnonzero(targets[:, 0] < targets[:, 1])
        filled = filled[np.argsort(targets[filled, 0])]
        self._boxes = np.column_stack([targets, starts[:-1], starts[1:]])[filled]
        if (self._boxes[1:, 0] < self._boxes[:-1, 1]).any():
            raise InputError("two of target_boxes share targets; list each target's box once")

    def __repr__(self) -> str:
        boxes, neighbours = len(self._boxes), len(self._sources)
        return f"<BoxLists of {boxes} target boxes with {neighbours} neighbours in all>"

    def _constructor_call(self) -> tuple[list[np.ndarray], dict[str, object]]:
        """Equal lists, in which each neighbour is a box of its own."""
        (start, end, first, last), sources = self._boxes.T, self._sources
        lists = np.concatenate([np.zeros(0, int), *map(np.arange, first, last)])
        starts = np.r_[0, np.cumsum(last - first)]
        ranges = start, end - start, sources[:, 0], sources[:, 1] - sources[:, 0]
        return [np.arange(len(start)), *ranges, starts, lists], {}

    def _tables(self, n_targets: int, n_sources: int) -> dict[str, np.ndarray]:
        """The arrays of `box_tables`.

        Targets in no listed box get a box with no neighbours, so that their result is written.
        """
        for side, ranges, count in (
            ("target", self._boxes, n_targets),
            ("source", self._sources, n_sources),
        ):
            if ranges[:, 1].max(initial=0) > count:
                raise InputError(
                    f"a box's {side}s reach the index {ranges[:, 1].max() - 1}, and there are "
                    f"{count} {side}s"
                )
        first, end = np.r_[0, self._boxes[:, 1]], np.r_[self._boxes[:, 0], n_targets]
        gaps = np.column_stack([first, end, 0 * end, 0 * end])[first < end]
        boxes = np.vstack([self._boxes, gaps])
        return {
            "boxes": np.column_stack([boxes[:, :2], self._runs_before[boxes[:, 2:]]]),
            "neighbours": self._runs,
            "target_counts": boxes[:, 1] - boxes[:, 0],
            "source_counts": self._sources_before[boxes[:, 3]] - self._sources_before[boxes[:, 2]],
        }


def _joined(ranges: np.ndarray, list_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges that follow on in one list as one run, and the number of runs before each range.

    A kernel then starts fewer loops, and fills more of its blocks.
    """
    is_first = np.ones(len(ranges) + 1, bool)
    is_first[1:-1] = ranges[1:, 0] != ranges[:-1, 1]
    is_first[list_starts] = True
    runs = np.column_stack([ranges[is_first[:-1], 0], ranges[is_first[1:], 1]])
    return runs, is_first.cumsum() - is_first


def _read(value: ArrayLike, name: str) -> np.ndarray:
    CallArrays().index_array(value, name)
    array = to_host(value, name)
    if array.size and not 0 <= array.min() <= array.max() < 2**31:
        worst = array.min() if array.min() < 0 else array.max()
        raise InputError(f"{name} has {worst}, which is out of range")
    return np.array(array, np.int64)


def _ranges(
    side: str, starts: ArrayLike, counts: ArrayLike, boxes: np.ndarray, name: str
) -> np.ndarray:
    starts = _read(starts, f"box_{side}_starts")
    counts = _read(counts, f"box_{side}_counts_nonchild")
    if boxes.max(initial=-1) >= min(len(starts), len(counts)):
        raise InputError(
            f"{name} has the box {boxes.max()}, but box_{side}_starts has {len(starts)} boxes and "
            f"box_{side}_counts_nonchild {len(counts)}"
        )
    ranges = np.column_stack([starts[boxes], starts[boxes] + counts[boxes]])
    return np.where(counts[boxes, None] > 0, ranges, 0)
