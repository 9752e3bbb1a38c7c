"""Batches of training images of 256 x 256, with 100 steps in float32."""

from functools import partial

import numpy as np

import kernelgen as kg
from benchmarks.harness import Case, Race, device_of

SIDE = 256


def _dataset(device, colorize):
    framework = "torch" if device == "gpu" else "numpy"
    return kg.FractalDataset(
        SIDE, SIDE, colorize=colorize, framework=framework, device=device_of(device)
    )


def _check_counts(ours, peer):
    # Rounding decides the count of a few chaotic pixels.
    share = np.mean(ours == peer)
    assert share > 0.995, f"only {share:.2%} of the counts agree"


def counts(device, n_images):
    dataset, seeds = _dataset(device, False), range(n_images)
    draws = np.float32([list(dataset.parameters(seed).values()) for seed in seeds])
    if device == "cpu":
        from benchmarks.peers import numba_images

        axis = np.linspace(-1, 1, SIDE, dtype=np.float32)
        peer = partial(numba_images.counts, draws, axis, -axis, 100, np.float32(4))
    else:
        import torch

        from benchmarks.peers import triton_images

        peer = partial(triton_images.counts, torch.from_numpy(draws).cuda(), SIDE, SIDE, 100, 4.0)
    return Race(partial(dataset.batch, seeds), peer, _check_counts)


def _check_colors(colors, counts):
    from matplotlib import colormaps

    for image, values in zip(colors, counts, strict=True):
        scaled = (values - values.min()) / max(np.ptp(values), 1)
        expected = colormaps["viridis"](scaled, bytes=True)[..., :3]
        assert (image.transpose(1, 2, 0) == expected).all(), "the colours are not Matplotlib's"


def colors(device, n_images):
    ours, peer = (partial(_dataset(device, on).batch, range(n_images)) for on in (True, False))
    return Race(ours, peer, _check_colors)


CASES = [
    Case(f"dataset, {n} images, {race.__name__}", device, peer, goal, partial(race, device, n))
    for device, n, race, peer, goal in [
        ("cpu", 16, counts, "Numba", 5),
        ("cpu", 16, colors, "no colour", 1 / 1.3),
        ("gpu", 256, counts, "Triton", 7),
        ("gpu", 256, colors, "no colour", 1 / 1.3),
    ]
]
