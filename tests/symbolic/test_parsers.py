"""Seeded property tests: any text gives a result or a kernelgen error."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgen as kg
from kernelgen.symbolic.vocabulary import BY_NAME

TOKENS = ["r", "k", "x0", "I", "pi", "oo", "0", "1", "2", "9", "0.5", "1e300", "1j"]
TOKENS += [*"(),+-*/<&|~", "**", "==", "True", "lambda"]
TOKENS += [f"{name}(" for name in BY_NAME]
TREES = st.recursive(
    st.sampled_from(TOKENS[:13]),
    lambda inner: st.one_of(
        st.builds(
            "({}{}{})".format, inner, st.sampled_from(["+", "-", "*", "/", "**", "<", ","]), inner
        ),
        st.builds(
            "{}({})".format,
            st.sampled_from(sorted(BY_NAME)),
            st.lists(inner, min_size=1, max_size=2).map(",".join),
        ),
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(st.one_of(st.text(), st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join), TREES))
def test_any_text_is_a_formula_or_a_formula_error(text):
    with contextlib.suppress(kg.FormulaError):
        assert kg.Kernel(text, 3).shape == ()
