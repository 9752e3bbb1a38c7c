"""Read the counted rows that programs write, with spaces between their columns."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kernelgen.errors import InputError

MAX_PARTICLES = 2_000_000_000
MAX_COLUMNS = 10_000
MAX_WORD = 200

#: A file's lines, each after its number.
Lines = Iterator[tuple[int, str]]


def filled(lines: Iterable[tuple[int, str]]) -> Lines:
    return (line for line in lines if line[1].strip())


def quoted(text: str) -> str:
    return repr(text.strip()[:80])


def as_float(word: str) -> float | None:
    """Fortran's 1.0D-3 and a typeset minus sign count too. None if the word is no number."""
    with suppress(ValueError):
        return float(word.lower().replace("d", "e").replace("\u2212", "-").replace("_", "?"))
    return None


def as_floats(words: Sequence[str], lines: Iterable[int], what: str) -> np.ndarray:
    """One column, whose words come from the lines with those numbers."""
    if "_" not in "".join(words):  # Python would read 1_0 as ten
        with suppress(ValueError):
            return np.array(words, float)
    values = list(map(as_float, words))
    if None in values:
        row = values.index(None)
        raise InputError(
            f"line {list(lines)[row]}, {what}: expected a number, found {quoted(words[row])}"
        )
    return np.array(values, float)


def as_words(words: Sequence[str]) -> np.ndarray:
    # Every entry of the array is as wide as the longest.
    if len(longest := max(words, key=len, default="")) > MAX_WORD:
        raise InputError(f"{quoted(longest)} is longer than the limit of {MAX_WORD} characters")
    return np.array(words, str)


def as_integers(values: np.ndarray) -> np.ndarray:
    """Whole numbers as int64. Any other column stays as it is."""
    if values.dtype.kind == "f" and (abs(values) < 2**53).all() and not (values % 1).any():
        return values.astype(np.int64)
    return values


def as_count(number: int, text: str, what: str) -> int:
    if not re.fullmatch(r"\s*[0-9]+\s*", text):
        raise InputError(f"line {number}: expected {what}, found {quoted(text)}")
    if len(text.strip()) > 20 or int(text) > MAX_PARTICLES:
        raise InputError(
            f"line {number}: {what} is {text.strip()[:30]}, past the limit of {MAX_PARTICLES:,}"
        )
    return int(text)


@dataclass
class Rows:
    numbers: Sequence[int]
    texts: Sequence[str]

    @classmethod
    def take(cls, lines: Lines, count: int, count_line: int, what: str = "atoms") -> "Rows":
        """The next `count` lines that are not blank."""
        numbers, texts = [], []
        for number, text in islice(filled(lines), count):
            numbers.append(number)
            texts.append(text)
        if len(texts) < count:
            raise InputError(
                f"line {count_line} announces {count:,} {what}, but the file ends after "
                f"{len(texts):,}; it is cut short, or the count is wrong"
            )
        return cls(numbers, texts)

    @property
    def first(self) -> list[str]:
        return self.texts[0].split() if self.texts else []

    def columns(self, names: Sequence[str], are_numbers: Sequence[bool]) -> list[np.ndarray]:
        """Each column as float64 or as strings. The names serve the messages."""
        if len(names) > MAX_COLUMNS:
            raise InputError(f"the rows have more columns than the limit of {MAX_COLUMNS:,}")
        kinds = [(str(k), float if each else object) for k, each in enumerate(are_numbers)]
        try:
            with warnings.catch_warnings(action="ignore"):  # of a frame with no rows
                table = np.loadtxt(self.texts, kinds, comments=None, ndmin=1)
        except ValueError:
            return self._unusual_columns(names, are_numbers)
        return [
            table[key].copy() if kind is float else as_words(table[key].tolist())
            for key, kind in kinds
        ]

    def _unusual_columns(
        self, names: Sequence[str], are_numbers: Sequence[bool]
    ) -> list[np.ndarray]:
        """The same, for rarer spellings of numbers, and to find the line of a fault."""
        for number, text in zip(self.numbers, self.texts, strict=True):
            if (width := len(text.split())) != len(names):
                raise InputError(
                    f"line {number} should be one of {len(self.texts):,} rows with {len(names)} "
                    f"columns, but has {width}: {quoted(text)}"
                )
        words = " ".join(self.texts).split()
        return [
            as_floats(words[k :: len(names)], self.numbers, f"column {name}")
            if is_number
            else as_words(words[k :: len(names)])
            for k, (name, is_number) in enumerate(zip(names, are_numbers, strict=True))
        ]
