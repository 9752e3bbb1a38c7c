"""Run the Python examples of the README and the manual, with the pages side by side.

    python -m tools.run_manual [--update] [PAGE ...]

An HTML comment after a block says what follows it:

    prints   The block's whole output, which `--update` rewrites.
    quotes   Parts of the output's lines, in order, with `...` for gaps. They must be there.
    draws    The picture that the block makes with pyplot, which `--update` rewrites.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
from PIL import Image

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n<!-- (?:"
    r"(?P<prints>prints) -->\n(?:```c\n.*?^```\n)?"
    r"|quotes -->\n```\w+\n(?P<quotes>.*?)^```\n"
    r"|draws -->\n!\[[^]]*\]\((?P<picture>[^)]+)\)"
    r"))?",
    re.M | re.S,
)
COLOUR = re.compile(r"\x1b\[\d+m")


def check_quotes(quotes, output):
    rest = COLOUR.sub("", output)
    for part in filter(None, map(str.strip, re.split(r"\n|\.\.\.", quotes))):
        _, found, rest = rest.partition(part)
        assert found, f"the manual quotes {part!r}, which the output no longer has in that place"


def save_picture(path):
    """With a palette, which makes the file a third of the size."""
    plt.savefig(path, dpi=80, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def run(page, update):
    print(page.name, flush=True)
    matplotlib.use("agg")
    warnings.filterwarnings("ignore", module="loopy")
    namespace = {"__name__": "manual"}

    def execute(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block["code"], str(page), "exec"), namespace)
        if block["quotes"]:
            check_quotes(block["quotes"], printed.getvalue())
        if block["picture"] and update:
            save_picture(page.parent / block["picture"])
        plt.close("all")
        if not block["prints"]:
            return block[0]
        code = re.sub(r"^#define .*\n", "", printed.getvalue(), flags=re.M).strip("\n")
        return f"```python\n{block['code']}```\n\n<!-- prints -->\n```c\n{code}\n```\n"

    text = BLOCK.sub(execute, page.read_text())
    if update:
        page.write_text(text)


def main(*arguments):
    pages = [Path(name).resolve() for name in arguments if name != "--update"]
    pages = pages or [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]
    os.chdir(ROOT)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KERNELGEN_CACHE_DIR"] = cache
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
            list(workers.map(partial(run, update="--update" in arguments), pages))


if __name__ == "__main__":
    main(*sys.argv[1:])
