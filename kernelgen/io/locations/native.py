"""kernelgen's own `.kg.toml`, which holds any location whole."""

import difflib

from kernelgen.io.locations import toml
from kernelgen.io.locations.record import Record
from kernelgen.io.locations.settings import MAX_ITER, Settings

PROGRAM = "kernelgen"
VERSION = 1

_PARAMETER = "parameters."
_KEYS = (
    *("program", "version", "formula", "start", "radius", "until", "max_iter", "real", "imag"),
    *("height", "rotation", "flip", "endpoints", "rows", "columns"),
)


def read(settings: Settings) -> Record:
    if settings.whole("version", 1, MAX_ITER) > VERSION:
        raise settings.fault("version", f"and this kernelgen reads up to {VERSION}; upgrade it")
    parameters = {}
    for key, value in settings.values.items():
        if key.startswith(_PARAMETER):
            parameters[key.removeprefix(_PARAMETER)] = str(value)
        elif key not in _KEYS:
            hint = "".join(f"; did you mean {k}?" for k in difflib.get_close_matches(key, _KEYS, 1))
            raise settings.fault(key, f"but a location has no such key{hint}")
    return Record(
        center=(settings.decimal("real"), settings.decimal("imag")),
        height=settings.positive("height"),
        rotation=settings.real("rotation", 0),
        flip=settings.flag("flip"),
        max_iter=settings.whole("max_iter", 0, MAX_ITER, Record.max_iter),
        formula=settings.text("formula", Record.formula),
        start=settings.text("start", Record.start),
        radius=settings.radius("radius", Record.radius),
        until=settings.text("until", "") or None,
        parameters=parameters,
        shape=settings.shape("rows", "columns"),
        endpoints=settings.flag("endpoints"),
    )


def write(record: Record) -> str:
    """The numbers that must be there come last, so that a file cut short is refused."""
    rows, columns = record.shape or (None, None)
    values = {
        "program": PROGRAM,
        "version": VERSION,
        "formula": record.formula,
        "start": record.start,
        "radius": record.radius,
        "until": record.until,
        **{_PARAMETER + toml.literal(name): value for name, value in record.parameters.items()},
        "max_iter": record.max_iter,
        "rows": rows,
        "columns": columns,
        "rotation": record.rotation,
        "flip": record.flip,
        "endpoints": record.endpoints or None,
        "height": record.height,
        "real": record.center[0],
        "imag": record.center[1],
    }
    return toml.dumps({key: value for key, value in values.items() if value is not None})
