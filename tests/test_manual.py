"""`make docs` runs every page. This one is also the test of the staged element kernel."""

import shutil

import pytest
from support import ROOT

from tools import run_manual


@pytest.mark.slow
def test_the_transforms_tutorial_ends_in_vectors(tmp_path):
    page = tmp_path / "transforms.md"
    shutil.copy(ROOT / "doc" / page.name, page)
    run_manual.run(page, update=True)
    assert "float4 rhs_buf;" in page.read_text().rpartition("```c")[2]
