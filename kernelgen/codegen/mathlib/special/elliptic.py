"""The complete elliptic integrals, by the arithmetic-geometric mean."""

import math

import numpy as np

from kernelgen.codegen.mathlib.dialect import Dialect, Library, function
from kernelgen.codegen.mathlib.special.lanes import while_any


@function("elliptic", also_returns="of_sine")
def _elliptic(c: Dialect, library: Library) -> str:
    """The integrals B of cos^2 and D of sin^2, over sqrt(cos^2 + x sin^2), for x = 1 - m.

    K is B + D and E is B + x D. Gauss's transformation takes the weights of cos^2 and sin^2 to
    means of each other, so nothing is ever subtracted.
    """
    n, sqrt = c.number, library.use("sqrt", c)
    close = n(math.sqrt(np.finfo(c.real_dtype).eps) / 2)
    weights = "\n".join(
        f"""next = {n(0.5)} * ({cos} + {sin});
        {sin} = active != 0 ? ({cos} * q + {sin} * p) * inverse : {sin};
        {cos} = active != 0 ? next : {cos};"""
        for cos, sin in (("b_cos", "b_sin"), ("d_cos", "d_sin"))
    )
    step = f"""
        {c.type} inverse = {n(1)} / (p + q), next;
        {weights}
        next = {n(0.5)} * (p + q);
        q = active != 0 ? {sqrt}(p * q) : q;
        p = active != 0 ? next : p;"""
    return f"""
        {c.type} p = {c.splat(1)}, b_cos = p, b_sin = {c.splat(0)}, d_cos = b_sin, d_sin = p;
        {c.type} q = (x == {n(0)}) | (x == {c.infinity}) ? p : {sqrt}(x);
        {while_any(c, f"{library.use('abs', c)}(p - q) > {close} * p", 16, step)}
        // The last step needs no root.
        {c.type} scale = x == {c.infinity} ? {c.splat(0)} : {n(math.pi / 2)} / (p + q);
        {c.type} share = {n(0.5)} * (q - p) / (p + q);
        {c.type} b = scale * (b_cos + b_sin + share * (b_cos - b_sin));
        {c.type} d = scale * (d_cos + d_sin + share * (d_cos - d_sin));
        *of_sine = x == {n(0)} ? {c.infinity} : d;
        return x == {n(0)} ? {c.splat(1)} : b;"""
