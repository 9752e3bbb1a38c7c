"""loopy's own test of a tuned kernel against its reference, on arguments that loopy makes up.

It fills integer arrays with zeros, which would prove nothing. So the kernels that read indices
are not here: those of `NearField`, `BoxP2P`, `Expm` and a deep zoom.
"""

import loopy as lp
import numpy as np
import pytest

import kernelgen as kg
from kernelgen.transforms.loopy_compat import AutomaticTestFailure
from kernelgen.transforms.tuning.verification import close_in_norm, without_remarks

PAIRS = {"n_targets": 131, "n_sources": 301, "p0_mu": 0.7}
# A product's kernel holds only up to about the sizes of its call, so each pair below agrees.
MATRICES = np.ones((37, 45)), np.ones((67, 45))
PRODUCT = {"n_a": 67, "n_b": 37, "n_c": 45, "n_entries": 67 * 37}
BATCHES = np.ones((3, 67, 19)), np.ones((3, 19, 45))
BATCHED = {"n_a": 3, "n_b": 67, "n_c": 45, "n_d": 19, "p0_alpha": 1.5}
# In float64 and so few steps, rounding decides no pixel's count.
ORBIT = {"radius": 2, "max_iter": 21, "n_leaps": 2, "n_steps": 40, "horizon": 1e4}
GRID = {"n_images": 3, "n_rows": 13, "n_columns": 139, "first_row": 2, "first_column": 5}
GRID |= {"spacing_re": 0.021, "spacing_im": 0.19, "middle_re": 70, "middle_im": 8}
GRID |= {"center_re": -0.5, "center_im": 0.1}
VIEW = kg.View(0, 3, (4, 4))
SPECTRA = {"n_rows": 37, "width": 51, "n": 101, "first_negative": 51, "step": 0.03}


def layer_potential():
    circle = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=8)
    return kg.LayerPotential(kg.laplace(2).double_layer(), circle, order=2)


def mandelbrot():
    return kg.EscapeTime("z**2 + c")


#: What makes each operator, its kernel's scalars, and the call that chooses that kernel.
CASES = {
    "P2P": (lambda: kg.P2P(kg.stokeslet(2)), PAIRS, (), {"dtype": "float32"}),
    "argmin": (lambda: kg.P2P(kg.Kernel("r", 2), reduction="argmin"), PAIRS, (), {}),
    "QBX": (lambda: kg.QBX(kg.laplace(3), 3), PAIRS, (), {}),
    "LayerPotential": (layer_potential, PAIRS, (), {}),
    "points": (mandelbrot, ORBIT | {"n_points": 1003}, (), {}),
    "view": (mandelbrot, ORBIT | GRID, (VIEW, 21), {"output": "smooth"}),
    "FractalDataset": (lambda: kg.FractalDataset(8, 8), ORBIT | GRID, (), {"dtype": "float64"}),
    "Contraction": (lambda: kg.Contraction("ij,ej->ei"), PRODUCT, MATRICES, {}),
    "Gemm": (kg.linalg.Gemm, BATCHED, BATCHES, {}),
    "Convolution": (lambda: kg.Convolution("exp(-x*w)"), SPECTRA, (), {}),
}


def auto_test(reference, tuned, queue, scalars):
    checked = []

    def check_result(result, expected):
        checked.append(len(np.unique(expected[np.isfinite(expected)])))
        return close_in_norm(result, expected)

    names = reference.default_entrypoint.arg_dict
    lp.auto_test_vs_ref(
        reference,
        queue.context,
        without_remarks(tuned),
        parameters={name: value for name, value in scalars.items() if name in names},
        check_result=check_result,
        warmup_rounds=1,
        quiet=True,
    )
    assert min(checked) > 3, "the reference gave too few distinct values to show a fault"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("name", CASES)
def test_the_tuned_kernel_matches_its_reference(name, kind, queue):
    make, scalars, arguments, keywords = CASES[name]
    operator = make()
    reference = operator.reference_kernel(*arguments, **keywords)
    auto_test(reference, operator.tuned_kernel(*arguments, device=kind, **keywords), queue, scalars)


def test_a_slightly_different_formula_fails(queue):
    other = kg.EscapeTime("z**2 + 1.000000001*c").tuned_kernel(VIEW, 21, output="smooth")
    reference = mandelbrot().reference_kernel(VIEW, 21, output="smooth")
    with pytest.raises(AutomaticTestFailure, match="relative error"):
        auto_test(reference, other, queue, ORBIT | GRID)
