"""Print the electron diffraction intensities of the crystal in a CIF file, and draw the pattern."""

import argparse
import re
import sys
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kernelgen.bloch import Crystal, Pattern, diffract
from kernelgen.cli import options as shared
from kernelgen.cli.output import check_destination
from kernelgen.errors import InputError
from kernelgen.io.drafts import replacing

_PICTURES = (".png", ".pdf", ".svg")
_MOST_PANELS = 16
_LABELS = 13


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("crystal", type=Path, help="a CIF file")
    parser.add_argument("--block", help="the data block, if the file has several structures")
    parser.add_argument(
        "--zone-axis", default="0,0,1", help="the beam's direction u,v,w (default: 0,0,1)"
    )
    parser.add_argument(
        "--thickness", default="500", help="in angstroms, one or a list as 100,500 (default: 500)"
    )
    for flag, default, meaning in (
        ("--energy", 200e3, "in electronvolts"),
        ("--g-max", 2.0, "the longest g = 1/d of a beam, in 1/angstrom"),
        ("--sg-max", 0.1, "the largest excitation error of a beam, in 1/angstrom"),
        ("--absorption", 0.0, "the potential's imaginary part, as a fraction of its real part"),
    ):
        parser.add_argument(
            flag, type=float, default=default, help=f"{meaning} (default: {default:g})"
        )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        action="append",
        default=[],
        help="a .png, .pdf or .svg file for the picture, or a .csv file for the table "
        "(default: standard output); may be given for both",
    )
    shared.add_device(parser)


def run(options: argparse.Namespace) -> None:
    thicknesses = _numbers(options.thickness, "--thickness", "100,500")
    # Crystallographers write [1-10] for 1,-1,0.
    zone = options.zone_axis.strip("[]() ")
    if re.fullmatch(r"(-?\d){3}", zone):
        zone = ",".join(re.findall(r"-?\d", zone))
    for path in options.output:
        check_destination(path, [options.crystal])
        if path.suffix.lower() not in (".csv", *_PICTURES):
            raise InputError(f"cannot write {path}: use .csv, {', '.join(_PICTURES)}")
        if path.suffix.lower() in _PICTURES and len(thicknesses) > _MOST_PANELS:
            raise InputError(f"a picture shows at most {_MOST_PANELS} thicknesses")
    with warnings.catch_warnings(record=True, action="always") as doubts:
        crystal = Crystal.from_cif(options.crystal, options.block)
    for doubt in doubts or ():
        print("kernelgen: warning:", doubt.message, file=sys.stderr)
    pattern = diffract(
        crystal,
        options.energy,
        zone_axis=_numbers(zone, "--zone-axis", "1,1,0"),
        thickness=thicknesses,
        g_max=options.g_max,
        sg_max=options.sg_max,
        absorption=options.absorption,
        device=options.device,
        dtype=options.dtype,
    )
    rows = [["h", "k", "l", *(f"intensity_{t:g}" for t in thicknesses)]]
    rows += [
        h + i for h, i in zip(pattern.hkl.tolist(), pattern.intensities.T.tolist(), strict=True)
    ]
    table = "".join(",".join(map(str, row)) + "\n" for row in rows)
    for path in options.output:
        with replacing(path) as stream:
            if path.suffix.lower() == ".csv":
                stream.write(table.encode())
            else:
                _draw(pattern, thicknesses, stream, path.suffix[1:].lower())
    if not any(path.suffix.lower() == ".csv" for path in options.output):
        sys.stdout.write(table)


def _numbers(text: str, flag: str, example: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{flag} takes numbers such as {example}, not {text!r}") from None


def _draw(pattern: Pattern, thicknesses: list[float], stream: BinaryIO, kind: str) -> None:
    # Imported here, since it is slow and every other subcommand would wait for it.
    from matplotlib.figure import Figure

    columns = min(len(thicknesses), 4)
    rows = -(-len(thicknesses) // columns)
    figure = Figure(figsize=(5 * columns, 5 * rows), layout="constrained")
    x, y = pattern.g[:, :2].T
    for k, intensities in enumerate(pattern.intensities):
        axes = figure.add_subplot(rows, columns, k + 1, aspect="equal", facecolor="black")
        # A spot's area follows the amplitude, so that weak beams still show.
        axes.scatter(x, y, s=300 * np.sqrt(intensities), color="white", linewidths=0)
        for beam in np.argsort(-intensities)[: min(_LABELS, np.sum(intensities > 1e-6))]:
            axes.annotate(
                " ".join(map(str, pattern.hkl[beam])),
                (x[beam], y[beam]),
                xytext=(0, 8),
                textcoords="offset points",
                ha="center",
                color="orange",
                fontsize=6,
            )
        axes.set(title=f"{thicknesses[k]:g} Å", xlabel="$g_x$ (1/Å)", ylabel="$g_y$ (1/Å)")
    figure.savefig(stream, format=kind, dpi=150)
