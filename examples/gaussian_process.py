"""Fit a Gaussian process's length scale with PyTorch, without ever storing the kernel matrix."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

import kernelgen as kg

NOISE, TRUE_LENGTH = 0.1, 0.3
covariance = kg.P2P(kg.gaussian(1))


def solve(points, length, b):
    """Conjugate gradients with the noisy covariance matrix, for each column of b."""
    # Only the strengths change from step to step, so the points go to the device once.
    product = covariance.bind(points, points, sigma=length)
    x, residual, direction = torch.zeros_like(b), b, b
    size = (b * b).sum(0)
    while size.max() > 1e-4:
        image = product(direction) + NOISE**2 * direction
        step = size / (direction * image).sum(0)
        x, residual = x + step * direction, residual - step * image
        size, previous = (residual * residual).sum(0), size
        direction = residual + size / previous * direction
    return x


def main(folder=Path("output"), small=False):
    torch.manual_seed(0)
    n = 200 if small else 2000
    x = 12 * torch.rand(n, dtype=torch.float64)
    # Random Fourier features draw a function from the process.
    frequencies, phases = torch.randn(500) / TRUE_LENGTH, 2 * torch.pi * torch.rand(500)
    y = torch.cos(x[:, None] * frequencies + phases).sum(1) / 250**0.5 + NOISE * torch.randn(n)
    probes = torch.randn(n, 7).sign().double()

    log_length = torch.tensor(-2.3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Rprop([log_length], lr=0.2)

    for _ in range(12):
        solved = solve(x, log_length.exp().item(), torch.column_stack([y, probes]))
        weights = solved[:, :1]
        # This has the gradient of the negative log likelihood, whose trace the probes estimate.
        # It is a full call, since a bound one gives no gradients.
        vectors = torch.column_stack([weights, probes])
        images = covariance(x, x, vectors, sigma=log_length.exp()) + NOISE**2 * vectors
        loss = (solved * images)[:, 1:].sum(0).mean() - (weights * images[:, :1]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    length = log_length.exp().item()
    print(f"the length scale is {length:.3f}, and the data were drawn with {TRUE_LENGTH}")
    assert abs(length / TRUE_LENGTH - 1) < 0.25

    grid = torch.linspace(0, 12, 1000, dtype=torch.float64)
    mean = covariance(grid, x, solve(x, length, y[:, None]), sigma=length)
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(x.numpy(), y.numpy(), ".", markersize=2, color="0.6")
    axes.plot(grid.numpy(), mean.numpy())
    axes.set(title=f"the posterior mean, with a fitted length scale of {length:.2f}")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "gaussian_process.png", dpi=90)


if __name__ == "__main__":
    main()
