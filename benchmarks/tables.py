"""The user CPU time and peak memory of a process that reads a table as `kernelgen sum` does.

python -m benchmarks.tables [rows]
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

READ = """
import pathlib, resource, sys
import kernelgen.cli.main
from kernelgen.io.particle_files import read_sources
imports = resource.getrusage(resource.RUSAGE_SELF).ru_utime
points, _ = read_sources(pathlib.Path(sys.argv[1]))
used = resource.getrusage(resource.RUSAGE_SELF)
megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(f"{len(points)} | {used.ru_utime:.2f} | {imports:.2f} | {megabytes:.0f} |")
"""
#: The text above the rows, and each row from its number and its four values between commas.
VARIANTS = {
    "plain": ("", lambda k, row: row),
    "header": ("x,y,z,q\n", lambda k, row: row),
    "comments": ("# run 7\nx,y,z,q\n", lambda k, row: row + " # checked\n# next" * (k % 100 == 0)),
    "decimal commas": ("x;y;z;q\n", lambda k, row: row.replace(",", ";").replace(".", ",")),
    "whitespace": ("# x y z q\n", lambda k, row: row.replace(",", "  ")),
    "an index column": ("id,x,y,z,q\n", lambda k, row: f"{k},{row}"),
}


def main(count=1_000_000):
    draw = random.Random(0)
    rows = [",".join(repr(draw.uniform(-1, 1)) for _ in range(4)) for _ in range(10_007)]
    print("| Table | Rows | User s | Of which imports | MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, (head, spelled) in VARIANTS.items():
            with path.open("w") as stream:
                stream.write(head)
                stream.writelines(spelled(k, rows[k % len(rows)]) + "\n" for k in range(count))
            print(f"| {name} | ", end="", flush=True)
            subprocess.run([sys.executable, "-c", READ, path], check=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
