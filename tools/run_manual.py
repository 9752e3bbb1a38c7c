"""Run the Python examples of the README and the manual, each page in a namespace of its own.

    python -m tools.run_manual [--update] [PAGE ...]

A block followed by the comment `prints` has its output shown there. `--update` rewrites those.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^```python\n(.*?)^```\n(\n<!-- prints -->\n(?:```c\n.*?^```\n)?)?", re.M | re.S
)


def run(page, update):
    namespace = {"__name__": "manual"}

    def execute(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[1], str(page), "exec"), namespace)
        if not block[2]:
            return block[0]
        code = re.sub(r"^#define .*\n", "", printed.getvalue(), flags=re.M).strip("\n")
        return f"```python\n{block[1]}```\n\n<!-- prints -->\n```c\n{code}\n```\n"

    text = BLOCK.sub(execute, page.read_text())
    if update:
        page.write_text(text)


def main(*arguments):
    pages = [Path(name).resolve() for name in arguments if name != "--update"]
    os.chdir(ROOT)
    warnings.filterwarnings("ignore", module="loopy")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KERNELGEN_CACHE_DIR"] = cache
        for page in pages or [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]:
            print(page.name, flush=True)
            run(page, "--update" in arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
