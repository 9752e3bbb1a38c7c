"""Derive the polynomial for atan2 with mpmath, and write mathlib's arctangent.json.

python tools/fit_arctangent.py
"""

import json

import mpmath as mp
import numpy as np
from fit_coefficients import OUTPUT, fit_from


def ratio(u):
    return mp.atan(mp.sqrt(u)) / mp.sqrt(u)


if __name__ == "__main__":
    with mp.workdps(60):
        table = {
            dtype.__name__: fit_from(1.0, ratio, 0, 1, float(np.finfo(dtype).eps) / 2)
            for dtype in (np.float32, np.float64)
        }
    OUTPUT.with_name("arctangent.json").write_text(json.dumps(table, indent=1) + "\n")
