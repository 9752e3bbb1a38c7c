"""Write results whole or not at all, with every digit."""

import csv
import io
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.drafts import replacing


def check_destination(path: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse before the work what would fail, or destroy an input, after it."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input; choose another name for the output")


def write_table(path: Path | None, results: Mapping[str, np.ndarray]) -> None:
    """Write arrays of (rows,) or (rows, columns) side by side, as .npy or CSV.

    With no path they go to standard output.
    """
    names = [
        name + (str(k) if each.ndim > 1 else "")
        for name, each in results.items()
        for k in range(math.prod(each.shape[1:]))
    ]
    first, *others = results.values()
    values = np.column_stack([first, *others]) if others else first
    if path is None:
        _write_csv(sys.stdout, names, values)
        return
    with replacing(path) as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, values, allow_pickle=False)
        else:
            text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
            _write_csv(text, names, values)
            text.detach()


def _write_csv(stream: IO[str], names: list[str], values: np.ndarray) -> None:
    table = np.ascontiguousarray(values).reshape(len(values), len(names))
    if values.dtype.kind == "c":
        names = [f"{each}_{part}" for each in names for part in ("re", "im")]
        table = table.view(table.real.dtype)
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(names)
    writer.writerows(table.tolist())
