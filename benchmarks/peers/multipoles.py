"""Other fast multipole codes. Each runs in a process of its own, since fmm2dpy needs NumPy 1.

    python multipoles.py PEER SETTING FILE

The file is an .npz of points and strengths, and is replaced by one of the sum and its time.
"""

import os
import sys
import time

import numpy as np

#: Three wavelengths across a unit of length.
WAVE_NUMBER = 6 * np.pi


def fmm3dpy_laplace(x, q, eps):
    import fmm3dpy

    return lambda: 4 * np.pi * fmm3dpy.lfmm3d(eps=eps, sources=x.T, charges=q, pg=1).pot


def fmm3dpy_helmholtz(x, q, eps):
    import fmm3dpy

    return lambda: fmm3dpy.hfmm3d(eps=eps, zk=WAVE_NUMBER, sources=x.T, charges=q, pg=1).pot


def fmm3dpy_stokeslet(x, q, eps):
    import fmm3dpy

    return lambda: (
        fmm3dpy.stfmm3d(eps=eps, sources=x.T, stoklet=q.T, ifppreg=1).pot.reshape(3, -1).T
    )


def fmm2dpy_laplace(x, q, eps):
    import fmm2dpy

    return lambda: fmm2dpy.rfmm2d(eps=eps, sources=x.T, charges=q, pg=1).pot / (-2 * np.pi)


def ferreus_laplace(x, q, order):
    """Its tree and tables are made beforehand, as at `bind`."""
    import ferreus_bbfmm as ferreus

    kernel = ferreus.KernelParams(ferreus.FmmKernelType.Laplacian)
    tree, weights = ferreus.FmmTree(x, int(order), kernel, True), q[:, None]

    def evaluate():
        tree.set_weights(weights)
        return tree.evaluate(weights, x).ravel()

    return evaluate


def jaxfmm_laplace(x, q, order):
    """Its general engine, compiled for these points."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", x.dtype == np.float64)
    from jaxfmm import kifmm

    evaluator = kifmm.compile_evaluator(kifmm.setup(jax.numpy.asarray(x), p=int(order)))
    charges = jax.numpy.asarray(4 * np.pi * q)
    return lambda: evaluator(charges).block_until_ready()


def best_time(function, seconds):
    """The last result, and the best of as many calls as start within so many seconds."""
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, min(times)


if __name__ == "__main__":
    name, setting, path = sys.argv[1:]
    with np.load(path) as given:
        function = globals()[name](given["x"], given["q"], float(setting))
    if name.startswith("jax"):
        function()
    u, seconds = best_time(function, 1 if name.startswith("jax") else 5)
    np.savez(path, u=np.asarray(u), seconds=seconds)
