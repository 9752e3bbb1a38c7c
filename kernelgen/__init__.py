"""kernelgen turns a sympy formula into a tuned kernel for the CPU or GPU at hand."""

# First, since importing loopy or pyopencl fails where their caches cannot be opened.
from kernelgen.runtime.caches import libraries as _libraries  # noqa: F401

# isort: split
from kernelgen import bloch, linalg, transforms
from kernelgen.codegen.binding import bind_for_stock_loopy as _bind_for_stock_loopy
from kernelgen.errors import (
    DeviceError,
    FormulaError,
    InputError,
    KernelgenError,
    VerificationError,
)
from kernelgen.fractals import EscapeTime, FractalDataset, Location, View, colorize
from kernelgen.io.particles.files import read_particles
from kernelgen.io.particles.record import Particles
from kernelgen.linalg.contraction import Contraction
from kernelgen.particles.boundaries.curves.curve import Curve
from kernelgen.particles.boundaries.layer_potential import LayerPotential
from kernelgen.particles.boundaries.surfaces.surface import Surface
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.kernels.catalogue import (
    biharmonic,
    gaussian,
    helmholtz,
    kelvin,
    laplace,
    matern,
    plummer,
    stokeslet,
    stokeslet_pressure,
    stresslet,
    stresslet_pressure,
    yukawa,
)
from kernelgen.particles.kernels.from_sympy import symbols
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.box_p2p import BoxP2P
from kernelgen.particles.operators.fmm import FMM
from kernelgen.particles.operators.near_field import NearField
from kernelgen.particles.operators.p2p import P2P
from kernelgen.particles.operators.qbx import QBX
from kernelgen.runtime.selection import devices
from kernelgen.runtime.selection import opencl_queue as _opencl_queue
from kernelgen.spectral import Convolution, FFTPlan

__version__ = "0.1.0"

transforms.supplied.default_queue = _opencl_queue
transforms.supplied.define_functions = _bind_for_stock_loopy

__all__ = [
    "FMM",
    "P2P",
    "QBX",
    "BoxLists",
    "BoxP2P",
    "Contraction",
    "Convolution",
    "Curve",
    "DeviceError",
    "EscapeTime",
    "FFTPlan",
    "FormulaError",
    "FractalDataset",
    "InputError",
    "Kernel",
    "KernelgenError",
    "LayerPotential",
    "Location",
    "NearField",
    "Particles",
    "Surface",
    "VerificationError",
    "View",
    "biharmonic",
    "bloch",
    "colorize",
    "devices",
    "gaussian",
    "helmholtz",
    "kelvin",
    "laplace",
    "linalg",
    "matern",
    "plummer",
    "read_particles",
    "stokeslet",
    "stokeslet_pressure",
    "stresslet",
    "stresslet_pressure",
    "symbols",
    "transforms",
    "yukawa",
]
