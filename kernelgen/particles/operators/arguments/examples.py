"""The arguments of a call that stands in for a real one, for inspection."""

from typing import Any

import numpy as np

from kernelgen.particles.builders.interaction import Interaction


def example_call(
    interaction: Interaction, n_targets: int, n_sources: int
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Targets, sources and parameters. A few points coincide, to reach that path too."""
    random = np.random.default_rng(0)
    targets, sources = (
        random.random((n_targets, interaction.dim)),
        random.random((n_sources, interaction.dim)),
    )
    targets[-1] = sources[0]
    values: dict[str, Any] = {name: random.uniform(0.25, 0.45) for name in interaction.numbers}
    for points, data in ((targets, interaction.target_data), (sources, interaction.source_data)):
        values |= {name: 0.5 + random.random((len(points), width)) for name, width in data}
    for name in sorted(interaction.integers):
        values[name] = random.integers(
            interaction.index_ranges.get(name, 2), size=len(values[name])
        )
    values |= {name: 0.5 + random.random(shape) for name, shape in interaction.shared_data}
    return targets, sources, values
