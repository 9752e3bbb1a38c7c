"""The code that users see, kept as files so that a change to it shows in a review.

To write them anew:  PYTHONPATH=.:tests python tests/codegen/test_golden.py
"""

from pathlib import Path

import pytest
from support import run_python

import kernelgen as kg

FOLDER = Path(__file__).parent / "golden"
OPERATORS = {
    "p2p": lambda: kg.P2P(kg.laplace(3), dtype="float32"),
    "qbx": lambda: kg.QBX(kg.laplace(3), 4),
    "escape_time": lambda: kg.EscapeTime("z**2 + c"),
}
#: A typical device, and not this machine's own.
PLACES = {"cpu.cl": ("opencl", "cpu"), "gpu.cu": ("cuda", "gpu")}
FILES = [f"{operator}.{place}" for operator in OPERATORS for place in PLACES]


def generated(file):
    operator, place = file.split(".", 1)
    language, device = PLACES[place]
    return OPERATORS[operator]().source(language, device=device)


@pytest.mark.parametrize("file", FILES)
def test_the_code_is_as_kept(file):
    assert generated(file) == (FOLDER / file).read_text(), __doc__


def test_the_code_does_not_follow_the_order_of_sets(tmp_path):
    code = f"import runpy; print(runpy.run_path({__file__!r})['generated']('qbx.gpu.cu'), end='')"
    code = f"import sys; sys.path.append({str(FOLDER.parent.parent)!r}); {code}"
    text = run_python(code, PYTHONHASHSEED=7, KERNELGEN_CACHE_DIR=tmp_path)
    assert text == (FOLDER / "qbx.gpu.cu").read_text()


if __name__ == "__main__":
    for name in FILES:
        (FOLDER / name).write_text(generated(name))
