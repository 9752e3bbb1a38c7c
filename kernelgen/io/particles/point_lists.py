"""What sets a scanner's list of points apart from other tables: its counts and its columns."""

import re
from itertools import islice, pairwise

from kernelgen.errors import InputError
from kernelgen.io.numerals import is_number
from kernelgen.io.particles.rows import Lines, as_count, filled

SUFFIXES = (".xyz", ".pts", ".asc", ".txt")
#: Leica's columns after x, y and z, by the number of all.
_PTS = {4: ["intensity"], 7: ["intensity", "red", "green", "blue"]}
_COUNT = re.compile(r"\s*[0-9]+\s*")


def column_names(suffix: str, width: int) -> list[str]:
    """For a list with no header, which has at least three columns."""
    if suffix == ".pts" and width in _PTS:
        return ["x", "y", "z", *_PTS[width]]
    further = ["q"] if width == 4 else [f"column{k}" for k in range(4, width + 1)]
    return ["x", "y", "z", *further]


def without_counts(lines: list[str]) -> list[str]:
    """Check and blank the count that may precede the points, or each scan of a PTS file."""
    head = list(islice(_rows(lines), 2))
    if len(head) < 2 or not _COUNT.fullmatch(head[0][1]):
        return lines
    # After a gap, the first column could as well number the atoms of an XYZ file.
    words = re.split(r"[\s,;]+", head[1][1].strip())
    if head[1][0] > head[0][0] + 1 and re.fullmatch(r"\d+(\.0*)?", words[0]):
        return lines
    if len(words) < 3 or not all(map(is_number, words[:3])):
        return lines

    counts, total, lines = [], 0, list(lines)
    for number, text in _rows(lines):
        if _COUNT.fullmatch(text):
            counts.append((number, as_count(number, text, "the number of points"), total))
            lines[number - 1] = "\n"
        else:
            total += 1
    for (number, count, start), (_, _, end) in pairwise([*counts, (0, 0, total)]):
        if count != end - start:
            raise InputError(
                f"line {number} announces {count:,} points, but {end - start:,} follow it; the "
                "file is cut short, or the count is wrong"
            )
    return lines


def _rows(lines: list[str]) -> Lines:
    numbered = filled(enumerate(lines, 1))
    return (row for row in numbered if not row[1].lstrip().startswith(("#", "//")))
