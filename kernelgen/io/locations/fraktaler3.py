"""Fraktaler 3's `.f3.toml`, which leaves out each key that has its default value."""

import re

from kernelgen.errors import InputError
from kernelgen.io.locations import toml
from kernelgen.io.locations.extents import height_of_zoom, zoom_text
from kernelgen.io.locations.formulas import (
    FOLDS,
    MAX_POWER,
    OPCODES,
    FoldedPower,
    degree_of,
    formula_text,
)
from kernelgen.io.locations.record import Record
from kernelgen.io.locations.settings import INVISIBLE_STRETCH, MAX_ITER, Settings

NAME = "Fraktaler 3"
PROGRAM = "fraktaler-3"

_FLAGS = {f"{fold[:3]}_{fold[3]}": fold for fold in FOLDS}
_STEP_LIMITS = ("maximum_reference_iterations", "maximum_perturb_iterations", "maximum_bla_steps")
#: The tables that decide what is drawn. The others are about colours, speed and files.
_TABLES = {
    "location": ("real", "imag", "zoom", "period"),
    "bailout": ("iterations", "escape_radius", "inscape_radius", *_STEP_LIMITS),
    "transform": (
        *("reflect", "rotate", "vertical_flip"),
        *("stretch_angle", "stretch_amount", "exponential_map"),
    ),
    "formula": ("power", "opcodes", *_FLAGS),
}
_MOST_OPCODES = 64


def read(settings: Settings) -> Record:
    _check_keys(settings)
    # The amount is in hundredths of a doubling.
    settings.require("transform.stretch_amount", 0, "a stretched view", 100 * INVISIBLE_STRETCH)
    if settings.flag("transform.exponential_map"):
        raise settings.unsupported("transform.exponential_map", "an exponential map")
    angle, reflect = settings.real("transform.rotate", 0), settings.flag("transform.reflect")
    return Record(
        center=(settings.decimal("location.real", 0), settings.decimal("location.imag", 0)),
        height=height_of_zoom(settings.positive("location.zoom", 1)),
        rotation=0 - angle if reflect else angle,
        flip=reflect != settings.flag("transform.vertical_flip"),
        max_iter=settings.whole("bailout.iterations", 1, MAX_ITER, 1024),
        formula=_formula(settings),
        radius=settings.radius("bailout.escape_radius", Record.radius),
        shape=settings.shape("image.height", "image.width", (576, 1024)),
    )


def write(record: Record, formula: FoldedPower) -> str:
    values = {
        "program": PROGRAM,
        "location.real": record.center[0],
        "location.imag": record.center[1],
        "location.zoom": zoom_text(record.height),
        # The other limits are 1024 by default, at which the program would stop early.
        **{f"bailout.{key}": record.max_iter for key in ("iterations", *_STEP_LIMITS)},
        "transform.reflect": record.flip,
        "transform.rotate": 0 - record.rotation if record.flip else record.rotation,
    }
    if record.radius != Record.radius:
        values["bailout.escape_radius"] = record.radius
    if record.shape:
        values["image.height"], values["image.width"] = record.shape
    step: dict[str, object] = {flag: fold in formula.before for flag, fold in _FLAGS.items()}
    step["power"] = formula.power
    if formula.after:
        step = {"opcodes": " ".join([*formula.opcodes, "add"])}
    return f"{toml.dumps(values)}\n[[formula]]\n{toml.dumps(step)}"


def _check_keys(settings: Settings) -> None:
    known = [f"{table}.{name}" for table, names in _TABLES.items() for name in names]
    for key in settings.values:
        if key.startswith("formula.") and not key.split(".")[1].isdigit():
            raise settings.fault(key, "but a formula must stand under [[formula]]")
        table, _, name = re.sub(r"^formula\.\d+", "formula", key).partition(".")
        if name and table in _TABLES and name not in _TABLES[table]:
            raise settings.fault(key, "but kernelgen does not know what that key does there")
        if full := next((each for each in known if each.endswith(f".{key}")), None):
            raise settings.fault(key, f"but Fraktaler 3 calls that {full}")
    settings.check_spelling([key for key in known if not key.startswith("formula.")])


def _formula(settings: Settings) -> str:
    steps = settings.values.get("formula", [])
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise settings.fault("formula", "but a formula must stand under [[formula]]")
    texts = {_step(settings, f"formula.{index}.") for index in range(len(steps) or 1)}
    if len(texts) > 1:
        raise InputError(
            f"{settings.place('formula')}the file has a hybrid of {len(steps)} [[formula]] "
            "tables, and kernelgen draws only one formula"
        )
    return texts.pop()


def _step(settings: Settings, table: str) -> str:
    key = f"{table}opcodes"
    words = settings.text(key, "").split()
    if not words:
        folds = " ".join(fold for flag, fold in _FLAGS.items() if settings.flag(table + flag))
        return FoldedPower(folds, settings.whole(f"{table}power", 2, MAX_POWER, 2)).text
    *opcodes, last = words
    if any(opcode.startswith("rot{") for opcode in opcodes):
        # Its factor is a cosine and a sine in float32, whose last bit decides a deep picture.
        raise settings.unsupported(key, "the opcode rot")
    if last != "add" or not set(opcodes) <= set(OPCODES):
        raise settings.fault(key, f"but must be words among {', '.join(OPCODES)}, and then add")
    if len(words) > _MOST_OPCODES or not 2 <= degree_of(opcodes) <= MAX_POWER:
        raise settings.fault(
            key, f"but the limits are {_MOST_OPCODES} opcodes and a degree from 2 to {MAX_POWER}"
        )
    try:
        return formula_text(opcodes)
    except InputError as error:
        raise settings.fault(key, f"and {error}") from None
