"""The rate of a 3D Laplace sum against its size.

python -m benchmarks.scaling measure cpu >> rates.jsonl    # or gpu, or a device's name
python -m benchmarks.scaling plot rates.jsonl rates.png
"""

import json
import sys

from matplotlib.figure import Figure

import kernelgen as kg
from benchmarks.cases import sums
from benchmarks.harness import measure, use_as_cpu

SIZES = {
    "cpu": [160, 512, 1638, 5120, 16384, 51200, 163_840],
    "gpu": [1000, 2700, 10_000, 27_000, 100_000, 270_000, 1_000_000, 2_700_000],
}


def measure_all(name):
    device = next(device for device in kg.devices() if name in (device.kind, device.id))
    kind = device.kind
    use_as_cpu(device.id if kind == "cpu" else "cpu")
    for n in SIZES[kind]:
        race = (
            sums.against_numba(sums.LAPLACE, "float32", n)
            if kind == "cpu"
            else sums.against_keops(sums.LAPLACE, "float32", n, n)
        )
        times = zip(
            ("kernelgen", "Numba" if kind == "cpu" else "KeOps"),
            measure(race, kind, 0.3),
            strict=True,
        )
        rates = {who: n * n / seconds / 1e9 for who, seconds in times}
        print(
            json.dumps(
                {"device": f"{device.name}, {device.cores} cores", "points": n, "rates": rates}
            ),
            flush=True,
        )


def plot(source, picture):
    with open(source) as lines:
        rows = [json.loads(line) for line in lines if line.startswith("{")]
    devices = list(dict.fromkeys(row["device"] for row in rows))
    figure = Figure(figsize=(4.5 * len(devices), 3.4), layout="constrained")
    for axes, device in zip(
        figure.subplots(1, len(devices), squeeze=False)[0], devices, strict=True
    ):
        own = [row for row in rows if row["device"] == device]
        for who in own[0]["rates"]:
            axes.semilogx(
                [r["points"] for r in own], [r["rates"][who] for r in own], "o-", label=who
            )
        axes.set(title=device, xlabel="points", ylabel="billion pairs a second", ylim=0)
        axes.legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    {"measure": measure_all, "plot": plot}[sys.argv[1]](*sys.argv[2:])
