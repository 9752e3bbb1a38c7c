"""Turn a file's bytes into text."""

import io
from typing import TextIO

from kernelgen.errors import InputError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def as_text(data: bytes) -> TextIO:
    """A stream whose lines end in \\n. A byte that has no meaning becomes U+FFFD."""
    import chardet

    data = data.removesuffix(b"\x1a")  # the end of a DOS file
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError("this is not a text file, or it has control codes; save it as plain text")
    return io.TextIOWrapper(io.BytesIO(data), found["encoding"], "replace")
