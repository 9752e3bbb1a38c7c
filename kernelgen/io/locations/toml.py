"""TOML text to settings with dotted keys, and back."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal

from kernelgen.errors import InputError
from kernelgen.io.locations.settings import Settings, shortened

_DEEPEST = 64
#: tomllib's time grows with the square of a key's parts.
_DEEP_KEY = re.compile(rf"(\.[\w\"' \t-]++){{{_DEEPEST}}}")
_KEY = re.compile(r"[ \t]*+(\[{0,2})([\w. \t\"'-]{1,200})[=\]]")


def parse(text: str) -> Settings:
    """The tables of an array get their index in the key, as in `formula.0.power`."""
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise InputError(f"line {line}: a key has more than {_DEEPEST} parts")
    try:
        values = dict(_flattened(tomllib.loads(text, parse_float=Decimal)))
        repr(values)  # Fails for a long hexadecimal number, which tomllib lets through.
    except tomllib.TOMLDecodeError as error:
        raise InputError(_located(str(error), text)) from None
    except RecursionError:
        raise InputError("the file's arrays or tables are nested too deeply") from None
    except (ValueError, ArithmeticError):
        raise InputError("a number is too long for TOML; put it in quotes") from None
    return Settings(values, _lines(text))


def dumps(values: Mapping[str, object]) -> str:
    return "".join(f"{key} = {literal(value)}\n" for key, value in values.items())


def literal(value: object) -> str:
    """A Decimal becomes a string, as TOML's floats have only 17 digits."""
    plain = str(value) if isinstance(value, Decimal) else value
    return json.dumps(plain, ensure_ascii=False).replace("\x7f", "\\u007f")


def _flattened(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            yield prefix + key, value
            value = {str(index): each for index, each in enumerate(value)}
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _lines(text: str) -> dict[str, int]:
    """Where the keys are, which tomllib does not tell. It serves only messages."""
    lines: dict[str, int] = {}
    counts: dict[str, int] = {}
    table = ""
    for number, line in enumerate(text.split("\n"), 1):
        if not (found := _KEY.match(line)):
            continue
        brackets, name = found[1], re.sub(r"[\s\"']", "", found[2])
        if brackets == "[[":
            lines[name], counts[name] = number, counts.get(name, -1) + 1
            table = f"{name}.{counts[name]}."
        elif brackets:
            table = f"{name}."
        else:
            lines.setdefault(table + name, number)
    return lines


def _located(message: str, text: str) -> str:
    cause, _, place = message.rpartition(" (at ")
    with suppress(ValueError):
        line, column = map(int, re.findall(r"\d+", place))
        found = shortened(text.split("\n")[line - 1][column - 1 :])
        return f"line {line}, column {column}: this is not valid TOML at {found}: {cause}"
    last = text.rstrip().count("\n") + 1
    return f"line {last}: the file ends too soon, so it may be cut short: {cause}"
