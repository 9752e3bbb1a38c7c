"""Training images against NumPy, and the polar functions that their map leans on."""

import pickle
import random as python_random

import numpy as np
import pytest
from matplotlib import colormaps
from support import compile_cuda

import kernelgen as kg
from kernelgen.fractals.images import dataset as module


def numpy_sizes(shape, steps, alpha, beta, p, a0, a1, a2, a3):
    """|z_n| for each n, with no exit."""
    c = np.linspace(-1, 1, shape[1]) + 1j * np.linspace(1, -1, shape[0])[:, None]
    z, sizes = np.zeros(shape, complex), []
    with np.errstate(all="ignore"):
        for _ in range(steps):
            sizes.append(abs(z))
            x = a0 + a1 * z.real**2 + a2 * z.real**3 + a3 * z.real**4
            z = ((x + 1j * z.imag) * np.exp(1j * alpha)) ** p + c * np.exp(1j * beta)
    return np.array(sizes)


def first_escape(sizes, radius):
    return np.logical_and.accumulate(sizes <= radius).sum(axis=0)


def test_counts_match_numpy(place):
    dataset = kg.FractalDataset(23, 40, max_iter=300, colorize=False, **place)
    counts = dataset.batch(range(12))
    sizes = [numpy_sizes((23, 40), 300, **dataset.parameters(seed)) for seed in range(12)]
    assert (counts.shape, counts.dtype, counts.max()) == ((12, 23, 40), np.int32, 300)
    assert np.mean(counts == [first_escape(each, 4) for each in sizes]) > 0.99
    assert (dataset.batch([7, 3])[1] == counts[3]).all()
    assert (pickle.loads(pickle.dumps(dataset))[5] == counts[5]).all()


def test_fixed_coefficients_and_orbits_that_return(device):
    dataset = kg.FractalDataset(20, 20, 30, radius=1.0, colorize=False, device=device)
    fixed = {"a0": 0.5, "a1": 0.25, "a2": 0.125, "a3": 0.0}
    sizes = numpy_sizes((20, 20), 30, **dataset.parameters(1) | fixed)
    expected = first_escape(sizes, 1)
    assert np.mean((sizes <= 1).sum(axis=0) > expected) > 0.05
    assert np.mean(dataset.batch([1], list(fixed.values()))[0] == expected) > 0.99


def test_each_image_is_scaled_to_its_own_range(device, monkeypatch):
    counts = kg.FractalDataset(31, 17, colorize=False, device=device).batch(range(9))
    low = counts.min(axis=(1, 2), keepdims=True)
    scaled = (counts - low) / np.ptp(counts, axis=(1, 2), keepdims=True)
    expected = colormaps["viridis"](scaled, bytes=True)[..., :3].transpose(0, 3, 1, 2)
    dataset = kg.FractalDataset(31, 17, device=device)
    assert dataset[0].dtype == np.uint8
    assert (dataset.batch(range(9)) == expected).all()
    monkeypatch.setattr(module, "_PIXELS_AT_ONCE", 2000)
    assert (dataset.batch(range(9)) == expected).all()
    assert dataset.batch([]).shape == (0, 3, 31, 17)
    flat = kg.FractalDataset(1, 2, max_iter=1, device=device)[0]
    assert flat.T.reshape(2, 3).tolist() == [[68, 1, 84]] * 2


def test_the_draws_are_splitmix64():
    states = np.random.get_state()[1].tolist(), python_random.getstate()
    dataset = kg.FractalDataset(1, 1)
    for seed in (0, 1234567, 2**64 - 1):
        outputs = []
        for k in range(1, 8):
            x = (seed + k * 0x9E3779B97F4A7C15) % 2**64
            x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
            outputs.append(x ^ x >> 31)
        assert seed or outputs[0] == 0xE220A8397B1DCDAF
        units = np.array([x >> 41 for x in outputs]) / 2**23
        expected = np.float32(units * [2 * np.pi, 0.1, 1, 1, 1, 1, 1] + [0, 0, 1, 0, 0, 0, 0])
        names = ["alpha", "beta", "p", "a0", "a1", "a2", "a3"]
        assert dataset.parameters(seed) == dict(zip(names, expected.tolist(), strict=True))
    assert states == (np.random.get_state()[1].tolist(), python_random.getstate())


def test_a_data_loader_gets_a_batch_from_one_launch(device, launches):
    torch = pytest.importorskip("torch")
    dataset = kg.FractalDataset(9, 8, length=10, framework="torch", device=device)
    expected = kg.FractalDataset(9, 8, device=device).batch(range(10))
    launches.clear()
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=4))
    assert [each.kernel for each in launches].count("EscapeSpec") == len(batches) == 3
    assert batches[0].is_cuda == str(device).startswith("cuda")
    assert (torch.cat(batches).cpu().numpy() == expected).all()
    assert (dataset.batch(torch.tensor([9]))[0] == dataset[-1]).all()
    assert len(list(dataset)) == 10


def test_inspection(tmp_path):
    dataset = kg.FractalDataset(9, 20, max_iter=20)
    dataset.verify()
    source = dataset.source("cuda", [1, 2], device="gpu")
    assert "__global__" in source
    assert "double" not in source
    compile_cuda(source, tmp_path)


def test_sizes_and_angles_over_the_whole_range(dtype, device, random):
    info = np.finfo(dtype)
    special = [0.0, 1, -1, 3, 4, np.inf, -np.inf, 4 * info.tiny, info.max / 2]
    x, y = (axis.ravel() for axis in np.meshgrid(special, special))
    scales = 2.0 ** random.integers(info.minexp + 30, info.maxexp - 4, 3000)
    data = np.hstack([[x, y], random.normal(size=(2, 3000)) * scales]).T.astype(dtype)
    kernels = [kg.Kernel(f, 2) for f in ("atan2(x1, x0)", "Abs(x0 + I*x1)")]
    angle, size = kg.P2P(kernels, device=device)(data, np.zeros((1, 2), dtype))
    x, y = data.T.astype(np.longdouble)
    np.testing.assert_allclose(angle, np.arctan2(y, x), rtol=4 * info.eps, atol=info.tiny)
    np.testing.assert_allclose(size, np.hypot(x, y), rtol=2 * info.eps)


def test_real_powers_of_complex_numbers(dtype, device, random):
    # The orbit escapes at its first step just where c**p is off the expected value.
    c = np.exp(random.uniform(-3, 3, 500) + 2j * np.pi * random.random(500))
    c = np.append(c, [-2, 1j, 1e-17, 1e17j]).astype(np.result_type(dtype, 1j))
    p, tolerance = dtype.type(1.7), 12 * np.finfo(dtype).eps
    expected = c.astype(np.clongdouble) ** p
    scale = 1 / (tolerance * abs(expected) * (1 + abs(np.log(abs(c))) / 4))
    f = kg.EscapeTime("((a + z)**p - b)*s", radius=1, device=device, dtype=dtype)
    data = {"a": c, "b": expected.astype(complex), "s": scale.astype(float)}
    assert (f(0, 2, p=p, **data) == 2).all()
    assert (f(0, 2, p=p * (1 + 100 * tolerance), **data) == 1).all()
    at_zero = {"a": [0j, 0], "b": [0j, 1], "s": [1e30, 1e30]}
    assert [f(0, 2, p=p, **at_zero).tolist() for p in (1.7, 0, -1)] == [[2, 1], [1, 2], [1, 1]]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kg.FractalDataset(0, 4), "height"),
        (lambda: kg.FractalDataset(4, 4, framework="jax"), "framework"),
        (lambda: kg.FractalDataset(4, 4, radius=-1), "radius"),
        (lambda: kg.FractalDataset(4, 4).batch(3), "sequence"),
        (lambda: kg.FractalDataset(4, 4).batch([0.5]), "integer"),
        (lambda: kg.FractalDataset(4, 4).batch(np.array([-1])), "from 0"),
        (lambda: kg.FractalDataset(4, 4).batch([0], [1, 2]), "four"),
        (lambda: kg.FractalDataset(4, 4, length=3)[3], "3 images"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(kg.InputError, match=message):
        attempt()
