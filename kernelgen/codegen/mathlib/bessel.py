"""Bessel functions of order 0 and 1. tools/fit_bessel.py says what each table approximates.

Each has a form near zero and one far from it, and skips the one that no lane needs.
"""

import math
from functools import partial

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function


def _branches(c: Dialect, is_near: str, near: str, far: str, results: list[str]) -> str:
    """Each branch defines `new_<result>` for every result. A NaN goes to the far one."""

    def branch(wanted: str, body: str) -> str:
        keep = " ".join(f"{name} = {wanted} != 0 ? new_{name} : {name};" for name in results)
        return f"""
        if ({c.any(wanted)})
        {{{body}
          {keep}
        }}"""

    flag = c.to_bits(f"{is_near} ? {c.splat(1)} : {c.splat(0)}")
    return f"""
        {c.type} {", ".join(f"{name} = 0" for name in results)};
        {c.bits_type} near = {flag}, far = near ^ {c.pattern(1)};
        {branch("near", near)}{branch("far", far)}"""


def _hankel(order: int, c: Dialect, library: Library) -> str:
    """J and Y. For a negative argument, Y is NaN."""
    switch, n = c.table("bessel_switches")["hankel"], c.number

    def polynomial(name: str) -> str:
        return c.horner(c.table(f"bessel{order}_{name}"), "t")

    times_x, pole = ("x * ", f" - {n(1)} / x") if order else ("", "")
    near = f"""
          {c.type} t = x * x * {n(2 / switch**2)} - {n(1)}, new_j = {times_x}{polynomial("j")};
          {c.type} singular = x == 0 ? -{c.infinity} : {library.use("log", c)}(x) * new_j{pole};
          {c.type} new_y = {n(2 / math.pi)} * singular + {times_x}{polynomial("y")};"""
    # The phase's offset goes in as a rotation, since subtracting it from a large x would round.
    cosine, sine = ("(s - k)", "(-s - k)") if order else ("(k + s)", "(s - k)")
    far = f"""
          {c.type} k, s = {library.use("sincos", c)}(x == {c.infinity} ? {c.splat(0)} : x, &k);
          {c.type} size = {library.use("rsqrt", c)}(x), u = size * size;
          {c.type} t = u * u * {n(2 * switch**2)} - {n(1)};
          {c.type} p = {polynomial("p")}, q = u * {polynomial("q")};
          size *= {n(1 / math.sqrt(math.pi))};
          {c.type} new_j = size * (p * {cosine} - q * {sine});
          {c.type} new_y = size * (p * {sine} + q * {cosine});"""
    return f"""
        {c.type} given = x;
        x = {library.use("abs", c)}(x);
        {_branches(c, f"x <= {n(switch)}", near, far, ["j", "y"])}
        *second_kind = given < 0 ? NAN : y;
        return {"given < 0 ? -j : j" if order else "j"};"""


def _besselk(order: int, c: Dialect, library: Library) -> str:
    switch, n = c.table("bessel_switches")["k"], c.number

    def polynomial(name: str) -> str:
        return c.horner(c.table(f"bessel{order}_{name}"), "t")

    logarithmic = f"{library.use('log', c)}(x) * {polynomial('i')}"
    value = (
        f"x == 0 ? {c.infinity} : {n(1)} / x + x * ({polynomial('k')} + {logarithmic})"
        if order
        else f"{polynomial('k')} - {logarithmic}"
    )
    near = f"""
          {c.type} t = x * x * {n(2 / switch**2)} - {n(1)}, new_k = {value};"""
    far = f"""
          {c.type} size = {library.use("rsqrt", c)}(x), t = size * size * {n(2 * switch)} - {n(1)};
          {c.type} new_k = {library.use("exp", c)}(-x) * (size * {polynomial("far")});"""
    return f"""{_branches(c, f"x <= {n(switch)}", near, far, ["k"])}
        return k;"""


for _order in (0, 1):
    function(f"hankel{_order}", also_returns="second_kind")(partial(_hankel, _order))
    function(f"besselk{_order}")(partial(_besselk, _order))


def _product(c: Dialect, name: str, a: str, b: str, plus: complex = 0) -> str:
    """Complex values are pairs of variables, `a_re` and `a_im`."""
    return (
        f"{c.type} {name}_re = {c.number(plus.real)} + {a}_re * {b}_re - {a}_im * {b}_im, "
        f"{name}_im = {c.number(plus.imag)} + {a}_re * {b}_im + {a}_im * {b}_re;"
    )


def _polynomial(c: Dialect, name: str, table: str, variable: str) -> str:
    *others, last = (complex(*a) if isinstance(a, list) else a for a in c.table(table))
    names = [name, *(f"{name}_{k}" for k in range(1, len(others) + 1))]
    lines = [
        f"{c.type} {names[-1]}_re = {c.number(last.real)}, {names[-1]}_im = {c.number(last.imag)};"
    ]
    lines += [
        _product(c, names[k], names[k + 1], variable, others[k]) for k in range(len(others))[::-1]
    ]
    return "\n          ".join(lines)


@function("besselk_complex", "x y", also_returns="im0 re1 im1")
def _besselk_complex(c: Dialect, library: Library) -> str:
    """K0 and K1 of x + iy on the principal branch. The lower half plane mirrors the upper."""
    switch, n, T = c.table("bessel_switches")["complex"], c.number, c.type
    near = f"""
          {_product(c, "u", "w", "w")}
          {T} log_re = {library.use("log", c)}(size);
          {T} log_im = {library.use("atan2", c)}(w_im, x);"""
    far = f"""
          {T} s_re = {n(switch)} * v_re, s_im = {n(switch)} * v_im;
          {T} larger = {library.use("sqrt", c)}(
              {n(0.5)} * (size + {library.use("abs", c)}(x)));
          {T} smaller = {n(0.5)} * w_im / larger, scale = {n(math.sqrt(math.pi / 2))} * inverse;
          {T} root_re = scale * (x < 0 ? smaller : larger);
          {T} root_im = -scale * (x < 0 ? larger : smaller);
          {T} turn_re, turn_im = -{library.use("sincos", c)}(w_im, &turn_re);
          {T} decay = {library.use("exp", c)}(-x);
          {_product(c, "front", "root", "turn")}"""
    for k in (0, 1):
        near += f"""
          {_polynomial(c, f"i{k}", f"bessel{k}_series_i", "u")}
          {_polynomial(c, f"r{k}", f"bessel{k}_series_k", "u")}
          {_product(c, f"l{k}", "log", f"i{k}")}"""
        far += f"""
          {_polynomial(c, f"a{k}", f"bessel{k}_numerator", "s")}
          {_polynomial(c, f"b{k}", f"bessel{k}_denominator", "s")}
          {T} over{k} = {n(1)} / (b{k}_re * b{k}_re + b{k}_im * b{k}_im);
          b{k}_re *= over{k}; b{k}_im *= -over{k};
          {_product(c, f"f{k}", f"a{k}", f"b{k}")}
          {_product(c, f"new_k{k}", f"f{k}", "front")}
          new_k{k}_re *= decay; new_k{k}_im *= decay;"""
    near += f"""
          {T} new_k0_re = r0_re - l0_re, new_k0_im = r0_im - l0_im;
          r1_re += l1_re; r1_im += l1_im;
          {_product(c, "new_k1", "w", "r1")}
          new_k1_re += v_re; new_k1_im += v_im;"""
    return f"""
        {T} w_re = x, w_im = {library.use("abs", c)}(y), size = {library.use("hypot", c)}(x, y);
        {T} inverse = {n(1)} / size;
        {T} v_re = x * inverse * inverse, v_im = -w_im * inverse * inverse;
        {_branches(c, f"size <= {n(switch)}", near, far, ["k0_re", "k0_im", "k1_re", "k1_im"])}
        *im0 = y < 0 ? -k0_im : k0_im;
        *re1 = k1_re;
        *im1 = y < 0 ? -k1_im : k1_im;
        return k0_re;"""
