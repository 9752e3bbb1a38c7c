"""What a block's quick pass may leave out, and what it may not."""

import numpy as np
import pytest
from support import assert_close

import kernelgen as kg


def test_a_formula_with_no_rare_case_has_no_second_pass():
    kernel = kg.Kernel("exp(-r**2 / w)", 3, source_data={"w": 1})
    source = kg.P2P(kernel).source("cuda", dtype="float32")
    assert "kg_approximate_reciprocal_float(" in source
    assert "redo" not in source


@pytest.mark.parametrize(
    ("formula", "is_approximate"),
    [
        ("Max(1 - r, 0) * exp(-r)", True),
        ("floor(r)", False),
        ("Piecewise((r, 1/(1 + r) < a), (0, True))", False),
        ("log(5 - r)", False),
    ],
)
def test_estimates_stop_where_the_last_bit_can_tell(formula, is_approximate):
    source = kg.P2P(kg.Kernel(formula, 3)).source("cuda", dtype="float32")
    assert ("approximate" in source) == is_approximate


def test_jumps_and_poles_fall_on_whole_distances(device, dtype):
    n = np.arange(1, 800)
    x = np.column_stack([3 * n, 4 * n]).astype(dtype)
    kernel = kg.Kernel(["floor(r)", "1/(r - 35)", "sin(r)"], 2)
    floor, pole, sine = kg.P2P(kernel, device=device)(x, np.zeros((1, 2), dtype)).T
    assert floor.tolist() == (5 * n).tolist()
    assert np.isinf(pole).tolist() == (n == 7).tolist()
    # On its own, a GPU takes this root from the hardware.
    alone = kg.P2P(kg.Kernel("sin(r)", 2), device=device)(x, np.zeros((1, 2), dtype))
    np.testing.assert_allclose([sine, alone], [np.sin(5.0 * n)] * 2, 3 * np.finfo(dtype).eps)


def test_sums_with_estimates_keep_their_accuracy(device, dtype, random):
    x, q = random.random((300, 3)).astype(dtype), random.random(300).astype(dtype)
    r = np.linalg.norm(x[:, None].astype(float) - x, axis=2)
    exact = {
        "r + 1/(1 + r**2)": r + 1 / (1 + r**2),
        "Max(1 - r, 0)**2.3 * exp(-r)": np.maximum(1 - r, 0) ** 2.3 * np.exp(-r),
    }
    for formula, terms in exact.items():
        result = kg.P2P(kg.Kernel(formula, 3), device=device)(x, x, q)
        assert_close(result, terms @ q, 2e-6 if dtype == np.float32 else 1e-13)


def test_a_nan_passes_a_condition_through_either_case(device):
    formulas = [
        "Piecewise((x0 * a, x0 < 2*a), (1, True))",
        "Piecewise((1, x0 < a), (exp(x0 - a), True))",
        # Here neither case has both sides of the condition.
        "Piecewise((x0, x0 < a), (1, True))",
        "Piecewise((x0**a, x0 < a), (0, True))",
        "Max(x0, a)",
    ]
    op, x = kg.P2P(kg.Kernel(formulas, 1), device=device), np.float32([[1], [np.nan], [5]])
    expected = [[2, 1, 1, 1, 2], [np.nan] * 5, [1, np.exp(3), 1, 0, 5]]
    np.testing.assert_allclose(op(x, x[:1], a=2), expected, 1e-6)
    assert np.isnan(op(x, x[:1] + 9, a=np.nan)).all()
