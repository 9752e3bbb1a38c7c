"""The coefficients from tools/fit_special.py, which says what each table approximates."""

import json
from functools import cache
from importlib import resources
from typing import Any

from kernelgen.codegen.mathlib.dialect import Dialect

HIGHEST_ORDER, HIGHEST_POLYGAMMA = 8, 16


@cache
def _tables() -> dict[str, dict[str, Any]]:
    return dict(json.loads((resources.files(__package__) / "tables.json").read_text()))


def table(c: Dialect, name: str) -> Any:
    return _tables()[name][c.real_dtype.name]
