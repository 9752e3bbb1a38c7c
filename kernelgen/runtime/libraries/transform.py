"""One direction of a transform, as a value, and SciPy's way to run it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It loads scipy.fft on first use, which spares others a fifth of a second.

# Below this many numbers, waking other threads takes longer than it saves.
_THREADED = 2**15


@dataclass(frozen=True)
class Transform:
    n: int
    real_dtype: np.dtype
    #: Whether the rows are real, so that only half of each spectrum is kept.
    halved: bool
    inverse: bool
    norm: str

    @cached_property
    def sides(self) -> tuple[tuple[int, np.dtype], ...]:
        """The length and type of a row that goes in, and of one that comes out."""
        number = np.result_type(self.real_dtype, np.complex64)
        rows = self.n, self.real_dtype if self.halved else number
        spectra = self.n // 2 + 1 if self.halved else self.n, number
        return (spectra, rows) if self.inverse else (rows, spectra)

    @cached_property
    def scale(self) -> float:
        """The factor on the plain sum."""
        if self.norm == "ortho":
            return float(self.n**-0.5)
        return 1 / self.n if self.inverse == (self.norm == "backward") else 1.0

    def on_host(self, rows: np.ndarray, cores: int = 1, overwrite: bool = False) -> np.ndarray:
        function = getattr(scipy.fft, "i" * self.inverse + "r" * self.halved + "fft")
        workers = cores if rows.size >= _THREADED else 1
        result: np.ndarray = function(rows, self.n, -1, self.norm, overwrite, workers)
        return result
