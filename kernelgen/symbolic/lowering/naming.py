"""Name the values on a finished tape after what they hold: inv_r3, k_r, sin_k_r."""

from collections import Counter

import pymbolic.primitives as p
from pymbolic.mapper.substitutor import SubstitutionMapper

from kernelgen.symbolic.lowering.tape import Expression, Statement, Tape

_LONGEST = 20
#: The results of the functions that have several, or are known by another name.
_RESULTS = {
    "sincos": ("sin", "cos"),
    "cis": ("cos", "sin"),
    "sqrt_rsqrt": ("sqrt", "rsqrt"),
    "hankel0": ("j0", "y0"),
    "hankel1": ("j1", "y1"),
    "besselk_complex": ("k0_re", "k0_im", "k1_re", "k1_im"),
    "elliptic": ("elliptic_b", "elliptic_d"),
    "complex_pow": ("pow_re", "pow_im"),
    "exponent": ("exponent", "shrink"),
    "scaled_exp": ("mantissa", "exponent"),
    "power_of_two": ("first_factor", "second_factor"),
}
_ROOTS = {"sqrt_r2": "r", "rsqrt_r2": "inv_r"}
#: For a value whose operands' names would be too long together.
_KINDS = {p.Sum: "sum", p.Product: "product", p.Quotient: "ratio", p.If: "choice"}


def name_values(tape: Tape) -> None:
    namer, renamed = _Namer(tape), dict[p.Variable, p.Variable]()
    substitute = SubstitutionMapper(renamed.get)
    for statement in tape.root.statements():
        for old, stem in namer.stems(statement).items():
            renamed[old] = tape.renamed(old, stem)
        statement.expression = substitute(statement.expression)
        statement.assignees = tuple(map(substitute, statement.assignees))


class _Namer:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        #: What each value is the product of. Empty where no short words say it.
        self._factors: dict[p.Variable, Counter[str]] = {}

    def stems(self, statement: Statement) -> dict[p.Variable, str]:
        """A name for each of the statement's results that has none yet."""
        tape, expression, stems = self._tape, statement.expression, {}
        for k, result in enumerate(statement.assignees):
            if not (isinstance(result, p.Variable) and result.name in tape.unnamed):
                continue
            factors = self._factors_of(expression, k)
            stem = _joined(factors)
            if result.name in tape.labels:
                stem = tape.labels[result.name]
                factors = Counter([stem])
            elif isinstance(expression, p.Variable | p.Subscript):
                stem = f"old_{stem or 'value'}"
            self._factors[result] = factors if stem else Counter()
            stems[result] = stem or _KINDS.get(type(expression), "value")
        return stems

    def _factors_of(self, expression: Expression, result: int = 0) -> Counter[str]:
        if isinstance(expression, p.Subscript):
            return self._factors_of(expression.aggregate)
        if isinstance(expression, p.Variable):
            if expression in self._factors:
                return self._factors[expression]
            return Counter([self._tape.labels.get(expression.name, expression.name)])
        if isinstance(expression, p.Product):
            parts = [
                self._factors_of(c) for c in expression.children if isinstance(c, p.ExpressionNode)
            ]
            is_scaled = any(isinstance(child, float) for child in expression.children)
            parts.insert(0, Counter(["scaled"] * is_scaled))
            return sum(parts, Counter()) if all(parts[1:]) else Counter()
        word = self._word(expression, result)
        return Counter([word] if word else [])

    def _word(self, expression: Expression, result: int) -> str:
        def of(operand: Expression) -> str:
            return _joined(self._factors_of(operand))

        match expression:
            case p.Call(function=p.Variable(name=function), parameters=(argument, *_)):
                function = _RESULTS[function][result] if function in _RESULTS else function
                word = f"{function}_{of(argument).removeprefix('scaled_')}"
                fits = len(word) <= _LONGEST and not word.endswith("_")
                return _ROOTS.get(word, word) if fits else f"{function}_value"
            case p.Quotient(numerator=1.0, denominator=b) if of(b):
                return f"inv_{of(b)}"
            case p.Quotient(numerator=a, denominator=b) if of(a) and of(b):
                return f"{of(a)}_over_{of(b)}"
            case p.Sum(
                children=(p.Product(children=(-1, b)), a) | (a, p.Product(children=(-1, b)))
            ):
                return f"{of(a)}_minus_{of(b)}" if of(a) and of(b) else ""
            case p.Sum(children=(a, b)) if of(a) and of(b):
                return f"{of(a)}_plus_{of(b)}"
            case p.If(then=a, else_=0.0) | p.If(then=0.0, else_=a) if of(a):
                return f"{of(a)}_or_zero"
        return ""


def _joined(factors: Counter[str]) -> str:
    """Empty if too long, or if it starts with a capital, as the macro M_E does."""
    name = "_".join(_power(word, count) for word, count in factors.items())
    return name if len(name) <= _LONGEST and (name[:1].islower() or "_" not in name) else ""


def _power(word: str, count: int) -> str:
    if count == 1 or word == "scaled":
        return word
    if word in ("r", "inv_r"):
        return f"{word}{count}"
    return f"{word}_squared" if count == 2 else f"{word}_pow{count}"
