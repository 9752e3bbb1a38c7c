"""Open a file of particles, and hand it to the reader of its format."""

import gzip
import io
import operator
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

from kernelgen.errors import InputError
from kernelgen.io import lookalikes
from kernelgen.io.particles import formats, ply
from kernelgen.io.particles.columns import find_table
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles
from kernelgen.io.particles.table import TableFile
from kernelgen.io.text import as_text

MAX_UNPACKED = 2**30
_START = 2**16

FromTable = Callable[[TableFile], Particles]


def read_particles(path: str | os.PathLike[str], frame: int | None = None) -> Particles:
    """Read the particles in a file, with their charges, their other data and their cell.

    It reads PQR, PDB, XYZ, extended XYZ, LAMMPS text dumps, PLY, scanners' lists of points, and
    CSV and .npy tables, any of which may be compressed with gzip. No units are converted. It
    warns where it leaves out a part of the file, such as a PDB's alternative locations.

    Args:
        path: The file. Its content decides the format, and its suffix helps where that is unclear.
        frame: Which frame of several to read, from 0. A negative one counts from the end.

    Returns:
        The `Particles`, in the file's order. Those of a LAMMPS dump are sorted by id.

    Raises:
        InputError: The file is missing, damaged or in another format, or it has several frames
            and `frame` is not one of them.

    >>> import pathlib, tempfile, kernelgen as kg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "salt.pqr")
    ...     _ = path.write_text("ATOM 1 NA NA 1 0 0 0 1.0 1.9\\nATOM 2 CL CL 2 2.8 0 0 -1.0 2.5\\n")
    ...     salt = kg.read_particles(path)
    >>> salt.positions.shape, salt.data["charge"], salt.cell
    ((2, 3), array([ 1., -1.]), None)
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, not a {type(path).__name__}")
    if frame is not None and (isinstance(frame, bool) or not hasattr(frame, "__index__")):
        raise InputError(f"frame must be an integer or None, not {frame!r}")
    choice = FrameChoice(None if frame is None else operator.index(frame))
    particles = read_file(Path(path), choice, TableFile.particles)
    choice.check_met(path)
    return particles


def read_file(path: Path, choice: FrameChoice, from_table: FromTable) -> Particles:
    """`from_table` reads the file if it is a table, whose columns depend on what it is for."""
    name = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    try:
        return _read(_unpacked(path.read_bytes()), name, choice, from_table)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _unpacked(data: bytes) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_UNPACKED + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip file is damaged or cut short: {error}") from None
    if len(data) > MAX_UNPACKED:
        raise InputError(f"it unpacks to more than {MAX_UNPACKED:,} bytes; unpack it first")
    return data


def _read(data: bytes, name: PurePath, choice: FrameChoice, from_table: FromTable) -> Particles:
    suffix = name.suffix.lower()
    if not data or data.isspace():
        raise InputError("the file is empty")
    if data.startswith(b"\x93NUMPY") or suffix == ".npy":
        return from_table(TableFile(data, suffix))
    if ply.is_binary(data):
        return ply.read_binary(data)
    try:
        text = as_text(data)
    except InputError:
        formats.refuse_foreign(data[:_START].decode("latin-1"), name)
        raise
    head = list(islice(text, 2000))
    start = "".join(head)[:_START]
    reader = formats.reader_of(start, name)
    if reader is None:
        lines = head + text.readlines()
        del data, text  # as large as the lines
        try:
            return from_table(TableFile(lines, suffix))
        except InputError:
            # The format is the cause, of which the line that failed is only a symptom.
            formats.refuse_foreign(start, name)
            raise
    # A table is a table, whatever its name and its title.
    has_signature = bool(lookalikes.known_format(head))
    with suppress(InputError):
        if not has_signature or find_table(head).header is not None:
            return from_table(TableFile(head + text.readlines(), suffix, has_signature))
    text.seek(0)
    return reader(enumerate(text, 1), choice)
