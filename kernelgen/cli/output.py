"""Write results whole or not at all, with every digit."""

import csv
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from kernelgen.errors import InputError


def check_destination(path: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse before the work what would fail, or destroy an input, after it."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input; choose another name for the output")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a draft that takes the file's place only once it is complete."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".kernelgen-") as folder:
        draft = Path(folder) / path.name
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def write_table(path: Path | None, name: str, values: np.ndarray) -> None:
    """Write (rows,) or (rows, columns) as .npy or CSV, or with no path to standard output."""
    if path is None:
        _write_csv(sys.stdout, name, values)
        return
    with replacing(path) as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, values, allow_pickle=False)
        else:
            text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
            _write_csv(text, name, values)
            text.detach()


def _write_csv(stream: IO[str], name: str, values: np.ndarray) -> None:
    names = [name] if values.ndim == 1 else [f"{name}{k}" for k in range(values.shape[1])]
    table = np.ascontiguousarray(values).reshape(len(values), len(names))
    if values.dtype.kind == "c":
        names = [f"{each}_{part}" for each in names for part in ("re", "im")]
        table = table.view(table.real.dtype)
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(names)
    writer.writerows(table.tolist())
