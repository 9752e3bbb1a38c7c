"""Seeded property tests: any text gives a result or a kernelgen error, and tables read back."""

import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgen as kg
from kernelgen.cli.particle_files import read_sources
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


PIECES = [*'xyzq,;"#1|() \t\n\r', "-2.5", "1,5", "1D3", "nan", "x,y,q\n"]


@settings(max_examples=600)
@given(
    st.one_of(
        st.binary(), st.lists(st.sampled_from(PIECES), max_size=30).map("".join).map(str.encode)
    )
)
def test_any_bytes_are_a_table_or_an_input_error(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    with contextlib.suppress(kg.InputError):
        points, strengths = read_sources(tmp_path / "t.csv")
        assert np.isfinite(points).all()
        assert len(points) == len(strengths)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 4), min_size=1, max_size=4
    ),
    st.sampled_from([",", ", ", ";", "\t", "  "]),
    st.sampled_from(["\n", "\r\n"]),
    st.none() | st.permutations(range(4)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_digit_of_a_table_comes_back(tmp_path, rows, delimiter, newline, order, encoding):
    cells = [[repr(row[k]) for k in order or range(4)] for row in rows]
    header = [["XYZQ"[k] for k in order]] if order else []
    text = newline.join(map(delimiter.join, header + cells))
    (tmp_path / "t.csv").write_bytes(
        (text.replace(".", ",") if delimiter == ";" else text).encode(encoding)
    )
    assert np.column_stack(read_sources(tmp_path / "t.csv")).tolist() == list(map(list, rows))
