"""The sympy nodes of vector notation. `particles/kernels/vectors.py` gives them their meaning."""

import sympy as sp
from sympy.core.function import FunctionClass
from sympy.printing.str import StrPrinter


class Written(sp.Function):
    """Notation as it is parsed, before the lengths of its vectors are known."""


class Subscript(Written):
    """Subscript(v, i, j) is v[i, j], and Subscript(v) is v[:]."""

    def _sympystr(self, printer: StrPrinter) -> str:
        array, *indices = map(printer._print, self.args)
        return f"{array.removesuffix('[]')}[{', '.join(indices) or ':'}]"


class Range(Written):
    """Range(v, start, stop) is v[start:stop]. An end that is left out is NaN."""

    def _sympystr(self, printer: StrPrinter) -> str:
        array, *ends = ("" if each is sp.nan else printer._print(each) for each in self.args)
        return f"{array}[{':'.join(ends)}]"


_ARGUMENTS = {"dot": 2, "cross": 2, "outer": 2, "norm": 1, "sqnorm": 1, "sum": 1, "vector": None}
BY_NAME = {name: FunctionClass(name, (Written,), {"nargs": n}) for name, n in _ARGUMENTS.items()}


class Resolved(sp.Function):
    """What stays of the notation in a stored formula. Each prints as text that reads back."""

    def _eval_evalf(self, precision: int) -> None:
        return None


class Lookup(Resolved):
    """Lookup(table, i, j) is the entry of a shared array at integers that the points carry."""

    _sympystr = Subscript._sympystr


class ComponentSum(Resolved):
    """ComponentSum(term, length) adds a term over the components of long vectors.

    In the term, a symbol such as `x[:]` stands for the running component.
    """

    def _sympystr(self, printer: StrPrinter) -> str:
        return f"sum({printer._print(self.args[0])})"


class LongColumn(Resolved):
    """LongColumn(entry, length) is a column with an entry for each component of long vectors."""

    is_number = False

    def _sympystr(self, printer: StrPrinter) -> str:
        return f"vector({printer._print(self.args[0])})"
