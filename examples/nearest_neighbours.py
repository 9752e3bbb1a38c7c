"""Classify noisy pictures of strokes by a vote among each one's ten nearest, in 784 dimensions."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg

SIDE, CLASSES = 28, 6
random = np.random.default_rng(0)


def pictures(n):
    """Each is a blurred line near the middle. Its class is its direction, to 30 degrees."""
    labels = random.integers(CLASSES, size=n)
    angle = (labels + random.uniform(-0.4, 0.4, n))[:, None] * np.pi / CLASSES
    row, column = np.indices((SIDE, SIDE)).reshape(2, -1) - (SIDE - 1) / 2
    across = column * np.sin(angle) + row * np.cos(angle) - random.uniform(-4, 4, (n, 1))
    noise = 0.4 * random.standard_normal(across.shape)
    return (np.exp(-(across**2) / 3) + noise).astype(np.float32), labels


def main(folder=Path("output"), small=False):
    known, labels = pictures(2000 if small else 30_000)
    queries, truth = pictures(100 if small else 2000)

    search = kg.P2P(kg.Kernel("r", SIDE**2), reduction=("min", "argmin"), count=10)
    distances, neighbours = search(queries, known)
    votes = (labels[neighbours][..., None] == np.arange(CLASSES)).sum(axis=1)
    accuracy = np.mean(votes.argmax(axis=1) == truth)
    print(f"{accuracy:.1%} of {len(queries)} pictures get the right class")
    assert accuracy > 0.9
    assert np.allclose(distances[0], np.sort(np.linalg.norm(known - queries[0], axis=1))[:10])

    figure = Figure(figsize=(8, 3.3), layout="constrained")
    for query, line in enumerate(figure.subplots(4, 11)):
        for axes, picture in zip(line, [queries[query], *known[neighbours[query]]], strict=True):
            colors = "magma" if axes is line[0] else "gray"
            axes.imshow(picture.reshape(SIDE, SIDE), cmap=colors, vmin=-0.5, vmax=1.5)
            axes.set_axis_off()
    figure.suptitle("four queries, and the ten nearest pictures of each")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "nearest_neighbours.png", dpi=90)


if __name__ == "__main__":
    main()
