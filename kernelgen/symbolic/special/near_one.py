"""Find exp(x) - 1 and log(1 + x), which lose the digits of a small x as they are written."""

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from kernelgen.symbolic.vocabulary import Switch


def with_expm1(total: sp.Expr) -> sp.Expr:
    """The sum with each c exp(x) - c among its terms as c expm1(x), or else the sum itself."""
    if not total.is_Add:
        return total
    terms, found = list(total.args), []
    for term in total.args:
        factors = sp.Mul.make_args(term)
        for k, factor in enumerate(factors):
            if not isinstance(factor, sp.exp) or factor.is_number or term not in terms:
                continue
            scale = sp.Mul(*factors[:k], *factors[k + 1 :])
            partner = next((each for each in terms if _cancels(scale, each)), None)
            if partner is not None:
                terms.remove(term)
                terms.remove(partner)
                found.append(scale * expm1(factor.exp, evaluate=False))
    return sp.Add(*found, *terms) if found else total


def _cancels(scale: sp.Expr, term: sp.Expr) -> bool:
    """Also where one has 1 and the other 1.0, or where a product is not evaluated."""
    (a, first), (b, second) = scale.as_coeff_Mul(), sp.Mul(*sp.Mul.make_args(term)).as_coeff_Mul()
    return first == second and float(a) == -float(b)


def excess_over_one(total: sp.Expr) -> sp.Expr | None:
    """The x of a sum 1 + x."""
    others = [term for term in total.args if not (term.is_Number and float(term) == 1)]
    return sp.Add(*others) if total.is_Add and len(others) == len(total.args) - 1 else None


def log_of_sum(excess: sp.Expr, exact_sum: sp.Expr | None) -> sp.Expr:
    """log(1 + excess). `exact_sum` is a form of the sum that keeps its digits where it is small."""
    near = log1p(excess, evaluate=False)
    if exact_sum is None:
        return near
    return Switch(2 * sp.Abs(excess, evaluate=False), near, sp.log(exact_sum, evaluate=False))
