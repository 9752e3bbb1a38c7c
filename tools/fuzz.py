"""Fuzz a parser with atheris. Any error but kernelgen's own is a finding, as is a slow input.

A formula that is accepted is also lowered.

pip install atheris
python -m tools.fuzz formula -max_total_time=60 -timeout=20
python -m tools.fuzz table -max_total_time=60 -timeout=5
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kernelgen.io", "kernelgen.symbolic"]):
    import kernelgen as kg
    from kernelgen.io.particle_files import read_sources

SEEDS = {
    "formula": [
        "exp(-r^2/(2*s**2))",
        "Piecewise((1j, r < 1), (besselj(1, 9**9), True))",
        "Max(pi, 1e9)",
        "sinc(k*d0) * Min(1/r, oo) + floor(y1) * log(r, 2) / atan2(r, 0.3)",
    ],
    "table": ["x,y,z,q\n1,2,3,4\n", '# a\nX;Y;"Q"\n1,5;2D-3;3\n', "1 2 3\n4 5 6\n"],
}


def main(parser, *flags):
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name) / "corpus"
        corpus.mkdir()
        for k, seed in enumerate(SEEDS[parser]):
            (corpus / str(k)).write_text(seed)

        def attempt(data):
            with contextlib.suppress(kg.KernelgenError):
                if parser == "formula":
                    kg.P2P(kg.Kernel(data.decode(errors="replace"), 3)).reference_kernel()
                else:
                    (path := Path(name) / "table.csv").write_bytes(data)
                    read_sources(path)

        atheris.Setup([sys.argv[0], str(corpus), *flags], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
