"""Kalles Fraktaler's `.kfr`: lines of `Key: value`."""

import math
import re

from kernelgen.errors import InputError
from kernelgen.io.locations.extents import height_of_zoom, zoom_text
from kernelgen.io.locations.formulas import FoldedPower
from kernelgen.io.locations.record import Record
from kernelgen.io.locations.settings import INVISIBLE_STRETCH, MAX_ITER, Settings, shortened

NAME = "Kalles Fraktaler"

#: By `FractalType`, then `Power`.
_FAMILIES = {
    0: {power: FoldedPower("", power) for power in range(2, 71)},
    1: {power: FoldedPower("absx absy", power) for power in range(2, 6)},
    2: {power: FoldedPower("", power, "absx absy") for power in range(2, 6)},
    3: {power: FoldedPower("", power, "absx") for power in range(2, 6)},
    # Its cubic Mandelbar negates the real part, where the others negate the imaginary.
    4: {power: FoldedPower("negx" if power == 3 else "negy", power) for power in range(2, 6)},
}
#: These have one power each, whatever `Power` says.
_SINGLES = {
    5: FoldedPower("negy", 2, "absx"),
    6: FoldedPower("absx negy", 2),
    7: FoldedPower("absy negy", 2),
    8: FoldedPower("absx negy", 2, "absx"),
    9: FoldedPower("absy negy", 2, "absx"),
    10: FoldedPower("absx", 3, "absy negy"),
    11: FoldedPower("absx", 3),
    12: FoldedPower("absy", 3),
    13: FoldedPower("", 3, "absy"),
    15: FoldedPower("absy", 4),
    16: FoldedPower("absx", 4),
    17: FoldedPower("absx negy", 4),
    18: FoldedPower("absy", 4, "absx"),
    19: FoldedPower("absx", 4, "absx"),
    20: FoldedPower("absx negy", 4, "absx"),
    21: FoldedPower("", 4, "absy"),
    22: FoldedPower("negy", 4, "absx"),
    27: FoldedPower("absx", 5),
    28: FoldedPower("absx negy", 5),
    29: FoldedPower("negy", 5, "absx"),
    30: FoldedPower("absx", 5, "absy negy"),
}
_BUFFALO_BEFORE_2_15 = FoldedPower("", 2, "absx absy negy")
_OTHER_TYPES = {
    **dict.fromkeys([14, *range(23, 27), 31, 32, *range(34, 40)], "a Quasi Perpendicular or Heart"),
    **dict.fromkeys([33, 40, 51], "a SimonBrot"),
    41: "the HPDZ Buffalo",
    **dict.fromkeys(range(42, 51), "a TheRedshiftRider formula"),
    **dict.fromkeys([52, 53], "a General Quadratic"),
    **dict.fromkeys(range(54, 69), "a Mothbrot"),
}

#: Each key, the value at which it does nothing, and what it does otherwise.
_UNSUPPORTED = {
    "UseHybridFormula": (0, "a hybrid formula"),
    "SeedR": (0, "a formula with a seed"),
    "SeedI": (0, "a formula with a seed"),
    "FactorAR": (1, "a formula with a factor"),
    "FactorAI": (0, "a formula with a factor"),
    "real": (1, "a bailout test that weights the real part"),
    "imag": (1, "a bailout test that weights the imaginary part"),
    "ExponentialMap": (0, "an exponential map"),
}
_KEYS = (
    *("Re", "Im", "Zoom", "Iterations", "FractalType", "Power", "SmoothMethod", "SmoothingMethod"),
    *("Rotate", "Ratio", "RotateAngle", "StretchAmount", "ImagPointsUp", "HybridFormula"),
    *("BailoutRadiusPreset", "BailoutRadiusCustom", "BailoutNormPreset", "BailoutNormCustom"),
    *_UNSUPPORTED,
)
_LOW_RADIUS, _CUSTOM = 2, 3
_EUCLIDEAN_NORM = 1
_UNSTRETCHED_RATIO = 360

_LINE = re.compile(r"(\w+)\s*:(.*)")
_COMMENTS = ("#", ";", "//")


def read(text: str) -> Record:
    settings = _parse(text)
    settings.check_spelling(_KEYS)
    center = settings.decimal("Re"), settings.decimal("Im")
    height = height_of_zoom(settings.positive("Zoom"))
    max_iter = settings.whole("Iterations", 1, MAX_ITER)
    for key, (neutral, feature) in _UNSUPPORTED.items():
        settings.require(key, neutral, feature)
    # Version 2.15 replaced the keys of the transform, and changed the Buffalo.
    is_old = "RotateAngle" not in settings and ("Rotate" in settings or "Ratio" in settings)
    formula = _formula(settings, is_old)
    rotation, flip = _orientation(settings, is_old)
    return Record(
        center=center,
        height=height,
        rotation=rotation,
        flip=flip,
        max_iter=max_iter,
        formula=formula.text,
        radius=_radius(settings, formula.power),
    )


def write(record: Record, formula: FoldedPower) -> str:
    known = [(kind, each) for kind, family in _FAMILIES.items() for each in family.values()]
    kinds = [kind for kind, each in [*known, *_SINGLES.items()] if each.is_same_map(formula)]
    if not kinds:
        raise record.inexpressible(NAME, "formula")
    values = {
        "Re": record.center[0],
        "Im": record.center[1],
        "Zoom": zoom_text(record.height),
        "Iterations": record.max_iter,
        "FractalType": kinds[0],
        "Power": formula.power,
        "RotateAngle": record.rotation if record.flip else 0 - record.rotation,
        "ImagPointsUp": int(not record.flip),
    }
    if record.radius != Record.radius:
        values |= {"BailoutRadiusPreset": _CUSTOM, "BailoutRadiusCustom": record.radius}
    return "".join(f"{key}: {value}\r\n" for key, value in values.items())


def _parse(text: str) -> Settings:
    spellings = {key.lower(): key for key in _KEYS}
    values: dict[str, str] = {}
    lines: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line in ("", ":") or line.startswith(_COMMENTS):
            continue
        # Skipping such a line could drop the rest of a number that an editor has wrapped.
        if not (found := _LINE.fullmatch(line)):
            raise InputError(
                f"line {number}: expected 'Key: value', with the whole value on one line, "
                f"but found {shortened(line)}"
            )
        key, value = spellings.get(found[1].lower(), found[1]), found[2].strip()
        if values.setdefault(key, value) != value and key in _KEYS:
            raise InputError(f"line {number}: {key} already has another value in line {lines[key]}")
        lines.setdefault(key, number)
    return Settings(values, lines)


def _formula(settings: Settings, is_old: bool) -> FoldedPower:
    kind = settings.whole("FractalType", 0, MAX_ITER, 0)
    if kind in _SINGLES:
        return _SINGLES[kind]
    if kind not in _FAMILIES:
        feature = _OTHER_TYPES.get(kind, "that formula")
        raise settings.unsupported(
            "FractalType", f"{feature}; it reads the types 0 to 13, 15 to 22 and 27 to 30"
        )
    power = settings.whole("Power", 2, max(_FAMILIES[kind]), 2)
    return _BUFFALO_BEFORE_2_15 if is_old and (kind, power) == (2, 2) else _FAMILIES[kind][power]


def _orientation(settings: Settings, is_old: bool) -> tuple[float, bool]:
    settings.require("StretchAmount", 0, "a stretched view", INVISIBLE_STRETCH)
    if is_old:
        slack = _UNSTRETCHED_RATIO * INVISIBLE_STRETCH
        settings.require("Ratio", _UNSTRETCHED_RATIO, "a stretched view", slack)
        # The older key is in radians, and turns the other way.
        angle = 0 - math.degrees(settings.real("Rotate", 0))
    else:
        angle = settings.real("RotateAngle", 0)
    # The program turns first and mirrors the result, which reverses the turn.
    return (0 - angle, False) if settings.flag("ImagPointsUp") else (angle, True)


def _radius(settings: Settings, power: int) -> float:
    if settings.whole("BailoutNormPreset", 0, _CUSTOM, _EUCLIDEAN_NORM) == _CUSTOM:
        settings.require("BailoutNormCustom", 2, "a bailout test in another norm")
    else:
        settings.require("BailoutNormPreset", _EUCLIDEAN_NORM, "a bailout test in another norm")
    older = settings.whole("SmoothMethod", 0, _LOW_RADIUS, 0)
    preset = settings.whole("BailoutRadiusPreset", 0, _CUSTOM, older)
    if preset == _CUSTOM:
        return settings.radius("BailoutRadiusCustom")
    return float(2 ** (1 / (power - 1))) if preset == _LOW_RADIUS else Record.radius
