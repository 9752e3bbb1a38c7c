# Each module registers its functions, in any order.
from kernelgen.codegen.mathlib import (  # noqa: F401
    bessel,
    builtin,
    error_function,
    exponential,
    hyperbolic,
    nvidia,
    polar,
    primitives,
    roots,
    scaling,
    special,
    trigonometric,
)
from kernelgen.codegen.mathlib.dialect import (
    APPROXIMATE,
    CUDA_CONSTANTS,
    QUICK,
    ROUGH,
    Dialect,
    Library,
    guarded,
)

__all__ = ["APPROXIMATE", "CUDA_CONSTANTS", "QUICK", "ROUGH", "Dialect", "Library", "guarded"]
