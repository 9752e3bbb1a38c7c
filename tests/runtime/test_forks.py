"""Children forked after their parent has used a device."""

import os

import numpy as np
import pytest
from support import needs_native, run_python

import kernelgen as kg

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning"),
]

START = """
import os, signal, threading, time, numpy as np, kernelgen as kg
x = np.arange(2000.0)

def is_right(formula, device, factor=1):
    found = kg.P2P(kg.Kernel(formula, 1), device=device)(x, x)
    return np.allclose(found, factor * abs(x[:, None] - x).sum(axis=1))

def in_child(function):
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            print(function(), flush=True)
        except kg.DeviceError as error:
            print(error, flush=True)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
"""


def test_a_child_that_asks_for_a_started_driver_is_told_to_spawn():
    code = "kg.devices(); in_child(lambda: is_right('r', 'opencl'))"
    assert "'spawn'" in run_python(START + code)


@needs_native
@pytest.mark.slow
def test_a_child_works_whatever_its_parent_was_doing():
    code = """
from kernelgen.runtime.backend import LOOPY_LOCK
print(is_right("r", "native"), flush=True)
in_child(lambda: is_right("r", "native") and is_right("2*r", "native", 2))

kg.devices()
is_right("r", "cpu")
in_child(lambda: is_right("r", "cpu"))

def keep_busy(formulas):
    while not stop.is_set():
        is_right(next(formulas), "native")

stop = threading.Event()
others = [
    threading.Thread(target=keep_busy, args=(formulas,))
    for formulas in (iter(lambda: "r", None), (f"exp(-r/{n})" for n in range(1, 10**6)))
]
for other in others:
    other.start()
for factor in range(3, 7):
    in_child(lambda: is_right(f"{factor}*r", "native", factor))
stop.set()
for other in others:
    other.join()

threading.Thread(target=lambda: (LOOPY_LOCK.acquire(), time.sleep(1000)), daemon=True).start()
time.sleep(0.1)
in_child(lambda: is_right("7*r", "native", 7))"""
    assert run_python(START + code) == "True\n" * 8


@needs_native
def test_a_data_loader_with_forked_workers(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("KERNELGEN_DEVICE", "cpu")
    kg.devices()
    options = {"height": 8, "width": 8, "length": 4, "colorize": False}
    expected = kg.FractalDataset(**options, device="native").batch(range(4))
    loader = torch.utils.data.DataLoader(
        kg.FractalDataset(**options),
        batch_size=2,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert (np.concatenate([batch.numpy() for batch in loader]) == expected).all()
