"""A long call says how far it is."""

import io
import sys

import numpy as np
import pytest
from support import assert_close, gaps, particles

import kernelgen as kg
from kernelgen.execution import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def drawn(monkeypatch, stream, random, **keywords):
    monkeypatch.setattr(sys, "stderr", stream)
    kg.P2P(kg.laplace(3))(*particles(random), **keywords)
    return stream.getvalue()


def test_only_a_long_call_on_a_terminal_draws_a_bar(chunks_of, random, monkeypatch):
    chunks_of(8)
    monkeypatch.setattr(progress, "_PATIENCE", 1e9)
    assert not drawn(monkeypatch, Terminal(), random)
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    assert "kernelgen  22%" in drawn(monkeypatch, Terminal(), random)
    assert not drawn(monkeypatch, Terminal(), random, progress=False)
    assert not drawn(monkeypatch, io.StringIO(), random)


def test_a_function_gets_the_share_that_is_done(chunks_of):
    chunks_of(4)
    shares = []
    kg.EscapeTime("z**2 + c")(kg.View(0, 1, (2, 8)), 5, progress=shares.append)
    assert sorted(set(shares)) == [0.25, 0.5, 0.75, 1]
    assert shares == sorted(shares)
    with pytest.raises(kg.InputError, match="progress must be"):
        kg.EscapeTime("z**2 + c")([0], progress="yes")


def test_a_formulas_own_parameter_wins(random):
    (x, y, q), op = particles(random), kg.P2P(kg.Kernel("progress * r", 3))
    assert_close(op(x, y, q, progress=2), 2 * gaps(x, y)[1] @ q)
    assert_close(op.bind(x, y, progress=2)(q), 2 * gaps(x, y)[1] @ q)
    assert not np.any(op.matrix(x, y, progress=0))
