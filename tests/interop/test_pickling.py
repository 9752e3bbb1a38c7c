"""Operators and their arguments pickle as their constructor calls, and print as such."""

import copy
import io
import pickle

import numpy as np
import pytest
from support import assert_close, gaps, particles

import kernelgen as kg

G = kg.Kernel(["a*m/r", "d0"], 2, source_data={"m": 1})
CURVE = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t).astype("F"), panels=8)
CALLS = [
    "P2P(Kernel('r', dim=1), reduction='min', exclude_self=True, dtype='float32')",
    f"P2P([{G!r}], device='cpu', schedule={kg.transforms.Schedule(lanes=4)!r})",
    "QBX(Kernel('1/r', dim=2), order=3)",
    "BoxP2P(Kernel('r', dim=2), schedule='gpu')",
    "NearField(Kernel('r', dim=2), cutoff=0.5, period=[2.0, None])",
    "NearField(Kernel('r', dim=2), cell=[[2.0, 1.0], [0.0, 3.0]], periodic=(True, False), "
    "reduction='min', count=2)",
    "EscapeTime('k + z**2', start='c', radius=3.0)",
    "View(('0.1', '-0.30000000000000000000000001'), '1E-30', (2, 3))",
    "FractalDataset(3, 4, max_iter=9, radius=4.0, colorize=False, length=7, framework='numpy', "
    "dtype='float32')",
    "Contraction('ij,j')",
    "Gemm()",
    "Expm(dtype='float64')",
    "Convolution('exp(-w*x**2)')",
    "FFTPlan(8, 'float32', real=False, norm='ortho')",
]
NAMES = vars(kg) | vars(kg.linalg) | vars(kg.transforms)


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("kernelgen"), f"the pickle names {module}.{name}"
        return super().find_class(module, name)


def again(value):
    return PublicOnly(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize("text", CALLS, ids=lambda text: text.partition("(")[0])
def test_the_repr_is_the_call_and_survives_a_pickle(text):
    value = eval(text, dict(NAMES))
    assert {repr(each) for each in (value, again(value), copy.deepcopy(value))} == {text}


def test_a_layer_potential_keeps_its_curve():
    layer = kg.LayerPotential(kg.laplace(2), CURVE, 3, upsampling=2)
    assert repr(again(layer)) == repr(layer)
    assert np.array_equal(again(CURVE).nodes, CURVE.nodes)
    assert again(CURVE)._epsilon == np.finfo("f").eps


def test_box_lists_give_the_same_sum(random):
    boxes = kg.BoxLists(
        [2, 0], [0, 9, 20], [9, 0, 17], [0, 5, 50], [5, 45, 100], [0, 2, 3], [2, 0, 1]
    )
    x, y, q = particles(random)
    r = gaps(x, y)[1]
    r[:9, :5] = r[:9, 50:] = r[9:20] = r[20:, 5:50] = 0
    assert_close(kg.BoxP2P(kg.Kernel("r", 3))(x, y, q, boxes=again(boxes)), r @ q)


class Labelled(kg.FractalDataset):
    def __init__(self, label):
        super().__init__(2, 3, length=5)
        self._label = label


def test_what_a_user_adds_is_kept():
    dataset = kg.FractalDataset(2, 3)
    dataset.split = "train"
    assert again(dataset).split == "train"
    subclass = pickle.loads(pickle.dumps(Labelled("cat")))
    assert (subclass._label, len(subclass)) == ("cat", 5)
