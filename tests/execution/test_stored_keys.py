"""The keys under which users' tuning records are stored. `keys.json` was written by release 0.1."""

import json

import numpy as np
import pytest
from support import ROOT

import kernelgen as kg
from kernelgen.execution.inspection.walks import outline, principal

KEYS = json.loads((ROOT / "tests" / "records_v1" / "keys.json").read_text())

deep = kg.View(
    ("-0.743643887037158704752191506114774", "0.131825904205311970493132056385139"), 1e-20, (4, 4)
)
x = np.zeros((5, 2), "f")
K = kg.Kernel(["k*m*exp(-r)", "w*d0"], 2, source_data={"m": 1}, target_data={"w": 1})
CASES = {
    "p2p": (
        kg.P2P([K, kg.stokeslet(2)], exclude_self=True),
        (x, x),
        {
            "strengths_each": [np.zeros((5, 3), "F"), None],
            "k": 1j,
            "mu": 1,
            "m": x[:, 0],
            "w": x[:, 0],
        },
    ),
    "argmin": (kg.P2P(kg.Kernel("r", 2), reduction="argmin"), (x, x), {}),
    "qbx": (kg.QBX(kg.laplace(2), 3), (), {}),
    "smooth qbx": (kg.QBX(kg.gaussian(2), 3), (), {}),
    "layer": (
        kg.LayerPotential(
            kg.laplace(2).double_layer(),
            kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t)),
            4,
        ),
        (),
        {},
    ),
    "boxes": (kg.BoxP2P(kg.laplace(2)), (), {}),
    "half period": (kg.NearField(kg.laplace(2), 0.5, [1, None]), (), {}),
    "images": (
        kg.EscapeTime("z**p + c*w", start="c"),
        (np.zeros(3, "F"),),
        {"output": "smooth", "p": [2.0, 3.0], "w": 1j},
    ),
    "deep zoom": (kg.EscapeTime("z**2 + c"), (deep,), {}),
    "dataset": (kg.FractalDataset(8, 8), (), {}),
    "gemm": (kg.linalg.Gemm(), (np.zeros((40, 40)),) * 3, {"alpha": 1j, "beta": 2, "trans_a": "C"}),
    "expm": (kg.linalg.Expm(), (), {}),
    "convolution": (kg.Convolution("exp(-w*x**2)"), (), {}),
}


@pytest.mark.parametrize("name", KEYS)
def test_a_tuning_key_is_that_of_version_1(name):
    operator, arguments, keywords = CASES[name]
    launch, _ = principal(outline(operator._inspected(arguments, keywords, None)[1]))
    assert launch.spec.tuning_key() == KEYS[name]
