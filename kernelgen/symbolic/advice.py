"""What to tell someone who calls a function that a formula cannot have."""

import difflib
import math

import numpy as np
import sympy as sp

from kernelgen.symbolic import vocabulary

_EQUIVALENTS = {
    "exp2": "2**x",
    "square": "x**2",
    "fabs": "Abs(x)",
    "angle": "arg(x)",
    "heaviside": "Heaviside(x)",
    "maximum": "Max(x, y)",
    "minimum": "Min(x, y)",
    "factorial": "gamma(x + 1)",
    "softplus": "log1p(exp(x))",
    "fmod": "sign(x) * Mod(Abs(x), Abs(y))",
    **dict.fromkeys(("pow", "power"), "x**y"),
    **dict.fromkeys(("norm", "dot", "sum"), "out the components, as in d0*d0 + d1*d1, or use r"),
    **{
        f"{spelling}{order}": f"bessel{kind}({order.replace('v', 'n')}, x)"
        for kind in "jyik"
        for spelling in (kind, kind.upper())
        for order in "01nv"
    },
}


def advice_on(name: str) -> str:
    if name in _EQUIVALENTS:
        return f"write {_EQUIVALENTS[name]}"
    by_lowercase = {known.lower(): known for known in vocabulary.NAMES}
    if name.lower() not in by_lowercase and _is_a_function_elsewhere(name):
        return f"kernelgen does not have it. A formula may use {known_functions()}"
    close = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.7)
    return (
        f"did you mean {by_lowercase[close[0]]}?" if close else f"for a product write {name}*(...)"
    )


def known_functions() -> str:
    return ", ".join(sorted({f.__name__ for f in vocabulary.FUNCTIONS} | {*vocabulary.SHORTHANDS}))


def _is_a_function_elsewhere(name: str) -> bool:
    import scipy.special

    if isinstance(getattr(np, name, None), np.ufunc) or name in sp.functions.__all__:
        return True
    return any(callable(getattr(module, name, None)) for module in (math, scipy.special))
