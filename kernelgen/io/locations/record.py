"""What every location format is read into, and written from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from kernelgen.errors import InputError
from kernelgen.io.locations.settings import shortened

MANDELBROT = "z**2 + c"


@dataclass(frozen=True, kw_only=True)
class Record:
    """The fields of a `Location`, with formulas and parameters as text that nobody has parsed."""

    center: tuple[Decimal, Decimal]
    height: Decimal
    rotation: float = 0.0
    flip: bool = False
    max_iter: int = 1000
    formula: str = MANDELBROT
    start: str = "0"
    radius: float = 2.0
    until: str | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    shape: tuple[int, int] | None = None
    endpoints: bool = False

    def inexpressible(self, program: str, name: str) -> InputError:
        return InputError(
            f"kernelgen cannot express {name}={shortened(getattr(self, name))} for {program}; "
            "a name that ends in .kg.toml holds any location"
        )
