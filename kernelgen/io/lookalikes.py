"""Refuse what only looks like particles: another program's format, and a row of totals."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.tables import Table

FOREIGN = {
    "a PCD file": r"^FIELDS .*\s+SIZE ",
    "an OFF file": r"^(ST)?C?N?4?n?OFF\s+(#.*\n\s*)*\d+ +\d+\s",
    "a VTK file": r"\A# vtk DataFile|<VTKFile",
    "a Matrix Market file": r"\A%%?MatrixMarket",
    "a Gmsh file": r"^\$(MeshFormat|NOD)",
    "a LAMMPS data file": r"^ *\d+ atom types",
    "an OBJ file": r"^v( +[-+.\deE]+){3,}\s+v ",
    "an STL file": r"^[ \t]*facet normal ",
}
#: These have readers of their own, but are no tables either.
_SIGNATURES = FOREIGN | {
    "a PLY file": r"\Aply\s+(format|comment) ",
    "a LAMMPS dump": r"^ITEM: ",
    "a PDB or PQR file": r"^(ATOM  |HETATM) *\d+ +\S+ +\S+ .*\d\.\d{3}",
    "an XYZ file": r"\A *\d+ *\r?\n.*\n *[A-Z][a-z]?([ \t]+[-+.\deE]+){3}",
}
#: What no person writes as a title: a section's keyword, the end of a header, or a data type.
_KEYWORD = re.compile(
    r"[$@*&][A-Za-z]\w*([ ,].*[^$*])?|(?i:end[ _]?(of[ _])?header)|[A-Z_]+_SECTION"
    r"|([A-Z_]+|format) (\d+ )?(?i:ascii|float|double)\b.*"
)
_LONE_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eEdD][-+]?\d+)?")
_YEAR = re.compile(r"(19|20)\d\d")

_TOTAL = re.compile(
    r"\W*(\w+[ _])?((sub-?|grand)?tota(ls?|le|al|ux)|tot|sum(s|me|ma|a|mary)?|somm[ea]"
    r"|(ins)?gesamt\w*|(gesamt)?ergebnis|means?|averages?|avg|mittel(wert)?|durchschnitt|moyenne"
    r"|promedio|gemiddelde|razem|итого|всего|сумма|среднее|合计|总计|合計|平均|합계|[Σ∑])"
    r"([ _](of )?\w+)?\W*(\(.*\)\W*)?",
    re.I,
)
#: These may also be a particle's kind, so they count only in the last row, and only if alone.
_STATISTIC = re.compile(
    r"\W*((min|max)(imum)?|median|m[eé]dia|st(an)?d\w*\.? ?(dev\w*)?|sd|var(iance)?|rms|count|all"
    r"|overall|net|centroid)\W*",
    re.I,
)


def known_format(lines: list[str], signatures: Mapping[str, str] = _SIGNATURES) -> str | None:
    start = "".join(lines[:2000])[: 2**16]
    return next((name for name, each in signatures.items() if re.search(each, start, re.M)), None)


def refuse_known_format(lines: list[str]) -> None:
    """Name the format of a file that has no usable header, if it is a well-known one."""
    if name := known_format(lines):
        raise InputError(
            f"this is {name}, not a table; save its points as CSV with a header such as x,y,z,q"
        )


def refuse_foreign_header(table: Table, advice: str) -> None:
    """Refuse a table with no column names below lines that a program wrote for a program."""
    count = len(table.lines)
    for number, line in table.preamble:
        text = line.strip(' \t,;"')
        if _LONE_NUMBER.fullmatch(text):
            is_count = text == str(count)
            # A bare count says nothing against the columns, but three of them may be x, y, z.
            if is_count and number + 1 == table.line_numbers[0] and table.width != 3:
                continue
            if is_count or not _YEAR.fullmatch(text):
                raise InputError(
                    f"line {number} is the lone number {text[:40]}, as in the header of an N-body "
                    f"snapshot or an XYZ file, whose columns mean other things; {advice}"
                )
        elif _KEYWORD.fullmatch(text):
            raise InputError(
                f"line {number}, {text[:40]!r}, is a keyword of another file format, whose columns "
                f"mean other things; {advice}"
            )
    if count > 3 and table.first_row[:2] == [str(count - 1), "3"]:
        numbering = [row[0] for _, row in table.rows(slice(1, None))]
        if numbering in ([str(k + base) for k in range(count - 1)] for base in (0, 1)):
            raise InputError(
                f"line {table.line_numbers[0]} counts the numbered rows below it, as in a mesh's "
                f"list of nodes; {advice}"
            )


def refuse_labelled_summary(table: Table, numeric: Collection[int] = ()) -> None:
    """Look for a word such as Total in the first column and in the last row."""
    if (last := len(table.lines) - 1) < 1:
        return
    ending = next(table.rows(slice(last, None)))[1]
    for column in sorted({*range(table.width)} - {*numeric}):
        # Splitting every row is slow, so there must be a suspect first.
        suspects = {ending[column]}
        if column == 0:
            between = None if table.delimiter == " " else table.delimiter
            firsts = (line.split(between, 1)[0] for line in table.lines)
            suspects |= {cell for cell in firsts if not cell[-1:].isdigit()}
        if not any(_TOTAL.match(c[:60]) or _STATISTIC.match(c[:60]) for c in suspects):
            continue
        cells = [row[column] for _, row in table.rows()]
        words = {cell for cell in set(cells) if not cell[-1:].isdigit()}
        totals = {word for word in words if len(word) < 60 and _TOTAL.fullmatch(word)}
        rows = [k for k, cell in enumerate(cells) if cell in totals] if totals else []
        # A word that every row has is a property of the particles.
        if 0 < len(rows) <= last and (column == 0 or rows == [last]):
            raise _summary(table, rows[0], f"is labelled {cells[rows[0]].strip()!r}")
        opens, closes = (_STATISTIC.fullmatch(cells[k][:60]) for k in (0, last))
        if closes and not opens and cells.count(cells[last]) == 1:
            raise _summary(table, last, f"is labelled {cells[last].strip()!r}")


def refuse_computed_summary(table: Table, values: np.ndarray) -> None:
    """Look for a last row of sums or means in `values`, (rows, columns), whatever its label."""
    if len(values) < 3:
        return
    above, last = values[:-1], values[-1]
    *others, label = (_kind(row[0]) for _, row in table.rows(slice(-10, None)))
    is_set_apart = label not in others
    with np.errstate(all="ignore"):
        for name, summary in (("sums", above.sum(axis=0)), ("means", above.mean(axis=0))):
            if not np.allclose(last, summary, rtol=1e-3 if is_set_apart else 1e-9, atol=0):
                continue
            # On a lattice or in a symmetric figure, a true particle may lie at the sum or the mean.
            is_irregular = len(np.unique(np.abs(above[above * 8 % 1 != 0]))) > 2 * len(last)
            is_no_accident = is_irregular and (name == "sums" or np.ptp(above[:, -1]) > 0)
            if is_set_apart or (is_no_accident and last.all()):
                raise _summary(table, -1, f"holds the {name} of the rows above it")


def _kind(cell: str) -> tuple[bool, bool]:
    return bool(cell.strip()), any(map(str.isdigit, cell))


def _summary(table: Table, row: int, evidence: str) -> InputError:
    return InputError(
        f"line {table.line_numbers[row]} {evidence}, so it seems to be a summary and no particle; "
        "remove it, or put # before it"
    )
