"""`make docs` runs every page. These tests hold the pages that show generated code."""

import re
import shutil

import pytest
from support import ROOT

from tools import run_manual


@pytest.mark.filterwarnings("ignore:.*iname nesting order")
def test_the_pipeline_page_quotes_real_output():
    page = ROOT / "doc" / "pipeline.md"
    checked = [block for block in run_manual.BLOCK.finditer(page.read_text()) if block["quotes"]]
    assert len(checked) == page.read_text().count("<!-- quotes -->") > 0
    run_manual.run(page, update=False)


@pytest.mark.parametrize("quotes", ["a = 1\nc = 3", "b = 2\n...\na = 1", "a = ... 3"])
def test_a_stale_quote_is_found(quotes, tmp_path):
    page = tmp_path / "page.md"
    code = "```python\nprint('a = 1; b = 2')\n```\n"
    page.write_text(f"{code}\n<!-- quotes -->\n```text\n{quotes}\n```\n")
    with pytest.raises(AssertionError, match="the manual quotes"):
        run_manual.run(page, update=False)


def test_every_example_is_listed():
    listed = re.findall(r"`(\w+\.py)`", (ROOT / "doc" / "examples.md").read_text())
    assert set(listed) == {path.name for path in (ROOT / "examples").glob("*.py")}


@pytest.mark.slow
def test_the_transforms_tutorial_ends_in_vectors(tmp_path):
    """This is also the test of the staged element kernel."""
    page = tmp_path / "transforms.md"
    shutil.copy(ROOT / "doc" / page.name, page)
    run_manual.run(page, update=True)
    assert "float4 rhs_buf;" in page.read_text().rpartition("```c")[2]
