"""Special functions, and the elementary ones that only keep digits or round."""

# Each module registers its functions, in any order.
from kernelgen.codegen.mathlib.special import (  # noqa: F401
    bessel_integral,
    elementary,
    elliptic,
    erfcx,
    exponential_integral,
    gamma,
    rounding,
)
