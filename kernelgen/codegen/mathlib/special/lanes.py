"""Branches and loops on vectors. A lane's result never depends on what the other lanes need."""

from kernelgen.codegen.mathlib.dialect import Dialect


def _flag(c: Dialect, condition: str) -> str:
    return c.to_bits(f"({condition}) ? {c.splat(1)} : {c.splat(0)}")


def where(c: Dialect, name: str, condition: str, body: str, value: str) -> str:
    """Set `result` to `value` where the condition holds. `body` runs if it does in any lane."""
    return f"""
        {c.bits_type} {name} = {_flag(c, condition)};
        if ({c.any(name)})
        {{
          {body}
          result = {name} != 0 ? {value} : result;
        }}"""


def while_any(c: Dialect, condition: str, most: int, body: str, name: str = "active") -> str:
    """A loop of at most `most` rounds. Its body must change nothing where `name` is zero."""
    return f"""
        for (int {name}_count = 0; {name}_count < {most}; ++{name}_count)
        {{
          {c.bits_type} {name} = {_flag(c, condition)};
          if (!({c.any(name)}))
            break;
          {body}
        }}"""


def power(base: str, exponent: int) -> str:
    return f"({' * '.join([base] * exponent)})"
