"""Direct sums, against Numba on the CPU and KeOps on the GPU."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

import kernelgen as kg
from benchmarks.harness import Case, Race, check_close, device_of

TOLERANCE = {"float32": 2e-6, "float64": 1e-13}
# The peers sum in one accumulator, or with the GPU's fast math.
PEER_TOLERANCE = {"float32": 2e-4, "float64": 1e-11}
CHECKED = 16


@dataclass
class Problem:
    #: The name of the peers' functions.
    name: str
    kernel: object
    #: The exact sum in NumPy, from d, r and the strengths.
    exact: object
    parameters: dict = field(default_factory=dict)
    dim: int = 3
    components: tuple = ()

    def data(self, dtype, n_targets, n_sources):
        random = np.random.default_rng(0)
        shapes = (n_targets, self.dim), (n_sources, self.dim), (n_sources, *self.components)
        return [random.random(shape).astype(dtype) for shape in shapes]

    def checker(self, x, y, q):
        d = x[:CHECKED, None].astype(float) - y
        expected = self.exact(d, np.linalg.norm(d, axis=2), q.astype(float))

        def check(ours, peer):
            ours = np.column_stack(ours) if isinstance(ours, list) else ours
            check_close(ours[:CHECKED], expected, TOLERANCE[x.dtype.name], "kernelgen")
            check_close(peer[:CHECKED], expected, PEER_TOLERANCE[x.dtype.name], "the peer")

        return check


def _stokeslet(d, r, f):
    return ((1 / r) @ f + np.einsum("ija,ijb,jb,ij->ia", d, d, f, r**-3)) / (8 * np.pi)


def _with_gradient(d, r, q):
    return np.column_stack([(1 / r) @ q, -np.einsum("ijk,ij,j->ik", d, r**-3, q)]) / (4 * np.pi)


LAPLACE = Problem("laplace", kg.laplace(3), lambda d, r, q: (1 / r) @ q / (4 * np.pi))
GAUSSIAN = Problem(
    "gaussian", kg.gaussian(3), lambda d, r, q: np.exp(-(r**2) / 0.18) @ q, {"sigma": 0.3}
)
HELMHOLTZ = Problem(
    "helmholtz", kg.helmholtz(3), lambda d, r, q: (np.exp(5j * r) / r) @ q / (4 * np.pi), {"k": 5.0}
)
GRADIENT = Problem(
    "laplace_with_gradient", [kg.laplace(3), kg.laplace(3).gradient()], _with_gradient
)
LAPLACE_2D = Problem(
    "laplace_2d", kg.laplace(2), lambda d, r, q: -np.log(r) @ q / (2 * np.pi), dim=2
)
STOKESLET = Problem("stokeslet", kg.stokeslet(3), _stokeslet, {"mu": 1.0}, components=(3,))


def against_numba(problem, dtype, n):
    from benchmarks.peers import numba_sums

    x, y, q = problem.data(dtype, n, n)
    columns = [
        np.ascontiguousarray(column) for array in (x, y, q) for column in np.atleast_2d(array.T)
    ]
    return Race(
        partial(kg.P2P(problem.kernel, device=device_of("cpu")), x, y, q, **problem.parameters),
        partial(getattr(numba_sums, problem.name), *columns, *problem.parameters.values()),
        problem.checker(x, y, q),
        n * n,
    )


def against_keops(problem, dtype, n_targets, n_sources):
    import cupy
    import torch

    from benchmarks.peers import keops_sums

    data = problem.data(dtype, n_targets, n_sources)
    return Race(
        partial(kg.P2P(problem.kernel), *map(cupy.asarray, data), **problem.parameters),
        partial(
            getattr(keops_sums, problem.name),
            *(torch.from_numpy(a).cuda() for a in data),
            **problem.parameters,
        ),
        problem.checker(*data),
        n_targets * n_sources,
    )


def opencl_against_cuda(problem, dtype, n):
    import cupy
    import pyopencl as cl
    import pyopencl.array as cl_array

    gpus = [d for p in cl.get_platforms() for d in p.get_devices() if d.type & cl.device_type.GPU]
    queue = cl.CommandQueue(cl.Context(gpus[:1]))
    data, operator = problem.data(dtype, n, n), kg.P2P(problem.kernel)
    return Race(
        partial(operator, *(cl_array.to_device(queue, a) for a in data), **problem.parameters),
        partial(operator, *map(cupy.asarray, data), **problem.parameters),
        problem.checker(*data),
        n * n,
    )


def cpu(title, problem, dtype, n, goal):
    return Case(
        f"{title}, {dtype}, {n:,} points",
        "cpu",
        "Numba",
        goal,
        partial(against_numba, problem, dtype, n),
    )


def gpu(title, problem, dtype, n_targets, n_sources, goal):
    return Case(
        f"{title}, {dtype}, {n_targets:,} x {n_sources:,}",
        "gpu",
        "KeOps",
        goal,
        partial(against_keops, problem, dtype, n_targets, n_sources),
    )


BOTH = ("float32", "float64")
N = 270_000

CASES = [
    cpu("3D Laplace", LAPLACE, "float32", 16384, 2),
    cpu("3D Laplace", LAPLACE, "float64", 16384, 1.4),
    cpu("Gaussian", GAUSSIAN, "float64", 8192, 3.5),
    cpu("3D Helmholtz", HELMHOLTZ, "float64", 4096, 9),
    *(cpu("3D Laplace with gradient", GRADIENT, dtype, 8192, 1.3) for dtype in BOTH),
    *(cpu("Stokeslet", STOKESLET, dtype, 8192, 1.3) for dtype in BOTH),
    cpu("2D Laplace", LAPLACE_2D, "float64", 8192, 3),
    gpu("3D Laplace", LAPLACE, "float32", N, N, 1.5),
    gpu("3D Laplace", LAPLACE, "float64", N, N, 1.8),
    *(gpu("Gaussian", GAUSSIAN, dtype, N, N, 1.3) for dtype in BOTH),
    *(gpu("3D Helmholtz", HELMHOLTZ, dtype, N, N, 1.3) for dtype in BOTH),
    *(gpu("Stokeslet", STOKESLET, dtype, N, N, 1.3) for dtype in BOTH),
    gpu("3D Laplace", LAPLACE, "float32", 100, 4_000_000, 50),
    *(gpu("3D Laplace", LAPLACE, "float32", n, n, 3) for n in (1000, 10_000)),
    *(
        Case(
            f"3D Laplace through OpenCL, {dtype}, {N:,} points",
            "gpu",
            "kernelgen, CUDA",
            1 / 1.15,
            partial(opencl_against_cuda, LAPLACE, dtype, N),
        )
        for dtype in BOTH
    ),
]
