"""Each example runs, small. They assert their own results."""

import runpy

import pytest
from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_an_example_runs_and_draws(path, tmp_path):
    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    runpy.run_path(str(path))["main"](tmp_path, small=True)
    assert list(tmp_path.glob("*.png"))
