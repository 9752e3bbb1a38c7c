"""Choose a location file's format, and read or write it."""

from collections.abc import Callable
from pathlib import Path

from kernelgen.errors import InputError
from kernelgen.io.drafts import replacing
from kernelgen.io.locations import fraktaler3, kalles_fraktaler, native, png, rust_fractal, toml
from kernelgen.io.locations.formulas import FoldedPower
from kernelgen.io.locations.record import Record
from kernelgen.io.text import as_text

MAX_BYTES = 2_000_000


def read_location(path: Path) -> Record:
    suffix = path.suffix.lower()
    if suffix == ".png":
        return png.read(path)
    if suffix not in (".kfr", ".toml"):
        raise InputError("a location's name must end in .kfr, .toml or .png")
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"a location may have at most {MAX_BYTES:,} bytes")
    if not data.strip():
        raise InputError("the file is empty")
    text = as_text(data).read()
    return kalles_fraktaler.read(text) if suffix == ".kfr" else _read_toml(text)


def write_location(path: Path, record: Record, recognize: Callable[[], FoldedPower | None]) -> None:
    """`recognize` gives the record's formula in other programs' terms, if they have it."""
    name = path.name.lower()
    if not name.endswith((".kfr", ".toml")):
        raise InputError("the name must end in .kg.toml, .kfr or .toml")
    if name.endswith(".kg.toml"):
        text = native.write(record)
    else:
        text = _foreign_text(name, record, recognize())
    with replacing(path) as stream:
        stream.write(text.encode())


def _read_toml(text: str) -> Record:
    settings = toml.parse(text)
    program = settings.text("program", "")
    has_height = "height" in settings and "zoom" not in settings
    if program == native.PROGRAM or (has_height and not program):
        return native.read(settings)
    has_tables = any(key.startswith(("location.", "transform.")) for key in settings.values)
    if program == fraktaler3.PROGRAM or (has_tables and not program):
        return fraktaler3.read(settings)
    if program:
        raise settings.fault("program", f"but must be {native.PROGRAM} or {fraktaler3.PROGRAM}")
    return rust_fractal.read(settings)


def _foreign_text(name: str, record: Record, formula: FoldedPower | None) -> str:
    program = kalles_fraktaler.NAME if name.endswith(".kfr") else fraktaler3.NAME
    if record.until is not None:
        raise record.inexpressible(program, "until")
    if record.start.strip() != Record.start:
        raise record.inexpressible(program, "start")
    if formula is None:
        raise record.inexpressible(program, "formula")
    if not record.max_iter:
        raise record.inexpressible(program, "max_iter")
    if name.endswith(".kfr"):
        return kalles_fraktaler.write(record, formula)
    if rust_fractal.can_draw(record, formula) and not name.endswith(".f3.toml"):
        return rust_fractal.write(record)
    return fraktaler3.write(record, formula)
