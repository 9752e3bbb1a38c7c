"""Let a cloud of points flow onto another, down the gradient of their Sinkhorn divergence."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

import kernelgen as kg

BLUR = 0.03
exponent = kg.Kernel("(h - r**2 / 2) / eps", 2, source_data={"h": 1})
log_sum = kg.P2P(exponent, reduction="logsumexp")


def soft_min(x, y, h, eps):
    return -eps * log_sum(x, y, torch.full_like(h, 1 / len(y)), h=h, eps=eps)


def transport_cost(x, y):
    """Only the last update needs a gradient, since the potentials are then optimal."""
    f, g = x.new_zeros(len(x)), y.new_zeros(len(y))
    with torch.no_grad():
        for eps in torch.logspace(0.5, -4, 50).clamp(min=BLUR**2).tolist():
            f, g = (f + soft_min(x, y, g, eps)) / 2, (g + soft_min(y, x, f, eps)) / 2
    return soft_min(x, y.detach(), g, BLUR**2).mean() + soft_min(y, x.detach(), f, BLUR**2).mean()


def main(folder=Path("output"), small=False):
    torch.manual_seed(0)
    n = 200 if small else 2000
    angle = 2 * torch.pi * torch.rand(n)
    petals = (0.7 + 0.25 * torch.cos(5 * angle))[:, None]
    y = petals * torch.column_stack([angle.cos(), angle.sin()]) + 0.03 * torch.randn(n, 2)
    x = (0.8 * torch.rand(n, 2) + torch.tensor([-1.9, -1.0])).requires_grad_()
    colors = torch.atan2(*(x - x.mean(0)).detach().T)

    own_cost, clouds, divergences = transport_cost(y, y), [], []
    for _ in range(13):
        divergence = transport_cost(x, y) - (transport_cost(x, x) + own_cost) / 2
        (gradient,) = torch.autograd.grad(divergence, x)
        clouds.append(x.detach().clone())
        divergences.append(divergence.item())
        x.data -= 0.4 * n * gradient
    print(f"the divergence fell from {divergences[0]:.3g} to {divergences[-1]:.3g}")
    assert abs(divergences[-1]) < divergences[0] / 1000

    figure = Figure(figsize=(9, 2.1), layout="constrained")
    for axes, step in zip(figure.subplots(1, 4), (0, 1, 3, 12), strict=True):
        axes.scatter(*y.T, color="0.8", s=2, linewidths=0)
        axes.scatter(*clouds[step].T, c=colors, cmap="hsv", s=2, linewidths=0)
        axes.set(aspect="equal", xlim=(-2, 1.1), ylim=(-1.1, 1.1), title=f"step {step}")
        axes.set_axis_off()
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / "sinkhorn_flow.png", dpi=90)


if __name__ == "__main__":
    main()
