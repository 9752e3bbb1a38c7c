"""Choose a location file's format, and read or write it."""

from pathlib import Path

from kernelgen.errors import InputError
from kernelgen.io.drafts import replacing
from kernelgen.io.locations import native, png, toml
from kernelgen.io.locations.record import Record
from kernelgen.io.text import as_text


def read_location(path: Path) -> Record:
    if path.suffix.lower() == ".png":
        return png.read(path)
    return native.read(toml.parse(as_text(path.read_bytes()).read()))


def write_location(path: Path, record: Record) -> None:
    if not path.name.endswith(".kg.toml"):
        raise InputError("the name must end in .kg.toml")
    with replacing(path) as stream:
        stream.write(native.write(record).encode())
