"""NVIDIA's racecheck finds no hazard in shared memory, in our kernels or in those we call."""

import shutil

import pytest
from support import run_python

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

CALLS = {
    "sums": "kg.P2P(G)(x, x), kg.P2P(G)(x[:5], x), kg.P2P(G, reduction='argmax')(x[:5], x)",
    "near fields": "kg.NearField(G, 0.1)(x, x), kg.NearField(G, 0.7, 1)(x, x)",
    "gemm": "kg.linalg.gemm(x[:70], x[:45].T), kg.linalg.gemm(x.T, x)",
    "expm": "kg.linalg.expm(x[:3]), kg.linalg.expm(x[:40] @ x[:40].T)",
}


@pytest.mark.parametrize("name", CALLS)
def test_racecheck_finds_no_hazard(name, cupy):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("no compute-sanitizer")
    code = f"""
import cupy, numpy as np, kernelgen as kg
G, x = kg.laplace(3), cupy.asarray(np.random.default_rng(0).random((3000, 3)))
print(all(np.isfinite(result.get()).all() for result in ({CALLS[name]})))
"""
    report = run_python(code, prefix=["compute-sanitizer", "--tool", "racecheck"])
    assert "True" in report.splitlines()
    assert "(0 errors, 0 warnings)" in report
