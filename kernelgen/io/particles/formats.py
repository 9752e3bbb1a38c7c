"""Tell a file's format from its first lines and its name."""

import re
from collections.abc import Callable
from pathlib import PurePath

from kernelgen.errors import InputError
from kernelgen.io import lookalikes
from kernelgen.io.particles import lammps, pdb, ply, pqr, xyz
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles
from kernelgen.io.particles.rows import Lines, as_float

Reader = Callable[[Lines, FrameChoice], Particles]

_BY_SUFFIX: dict[str, Reader] = {
    ".pqr": pqr.read,
    ".pdb": pdb.read,
    ".ent": pdb.read,
    ".extxyz": xyz.read,
    ".lammpstrj": lammps.read,
    ".ply": ply.read,
}
#: Each format that is not read, with its suffixes and what its beginning holds.
_FOREIGN = {
    "a Tripos mol2 file": (".mol2", r"^@<TRIPOS>"),
    "a GROMACS gro file": (".gro", r"\A.*\n *\d+ *\n[ \d]{4}\d[A-Za-z].{14}[ \d-]{3}\d\.\d{3}"),
    "a CIF or mmCIF file": (".cif .mmcif .bcif", r"^data_\S*\s+(#.*\n\s*)*+(_|loop_)"),
    "an SDF or MOL file": (".sdf .sd .mol", r"^[ \d]{6,} V[23]000\s*$"),
    "a VASP POSCAR file": (
        ".poscar .vasp",
        r"^[ \d]+\n(?i:sel.*\n)? *(?i:direct|cartesian)\b.*\n *[-.\d]",
    ),
    "a LAMMPS data file": (".lmp", r"^ *\d+ +atom types"),
    "a Tinker XYZ file": (
        ".txyz .arc",
        r"\A *\d+\b.*\n(.*\n)? *1 +[A-Z]\S* +(-?\d+\.\d+ +){3}\d+\s",
    ),
    "an AutoDock PDBQT file": (".pdbqt", r"^TORSDOF \d"),
    "a Gaussian cube file": (".cube .cub", ""),
    "an XCrySDen file": (".xsf", r"^ *PRIMCOORD\s"),
    "an AMBER or CHARMM file": (".prmtop .inpcrd .rst7 .mdcrd .crd .psf", r"\A(%VERSION|PSF\b)"),
    "a DCD trajectory": (".dcd", r"\A(T\0\0\0|\0\0\0T)CORD"),
    "an XTC trajectory": (".xtc", r"\A\0\0\x07\xcb"),
    "a TRR trajectory": (".trr", r"\A\0\0\x07\xc9"),
    "a GSD trajectory": (".gsd", ""),
    "an ASE trajectory": (".traj", r"\A- of Ulm"),
    "a NetCDF file": (".nc .ncdf", r"\ACDF[\x01\x02\x05]"),
    "an HDF5 file": (".h5 .hdf5 .h5md", r"\A\x89HDF"),
    "a LAS or LAZ file": (".las .laz", r"\ALASF"),
    "an E57 file": (".e57", r"\AASTM-E57"),
    "a PTX scan": (".ptx", ""),
    "a PCD file": (".pcd", ""),
    "a VTK file": (".vtk .vtu .vtp", ""),
    "an STL file": (".stl", ""),
    "an OBJ file": (".obj", ""),
    "an OFF file": (".off", ""),
    "a Gmsh file": (".msh", ""),
    "a NumPy archive": (".npz", ""),
    "a workbook": (".xlsx .xls .ods", ""),
    "an archive that is not gzip": (".zip .bz2 .xz .zst .7z .tar", ""),
}


def reader_of(start: str, name: PurePath) -> Reader | None:
    """The reader for a text that starts so. None for a table, and for a foreign format."""
    suffix = name.suffix.lower()
    if re.match(r"\s*ply\s+(format|comment|obj_info)\s", start):
        return ply.read
    if re.search(r"^[ \t]*ITEM:\s", start, re.M):
        return lammps.read
    if _is_xyz(start, suffix):
        return xyz.read
    if _foreign(start, name):
        return None
    atom = re.search(r"^(ATOM\s|HETATM)\s*\d.*\d\.\d.*", start, re.M)
    if atom and suffix not in (".pqr", ".pdb", ".ent"):
        return pdb.read if pqr.PDB_ENDING.match(atom[0]) else pqr.read
    return _BY_SUFFIX.get(suffix)


def refuse_foreign(start: str, name: PurePath) -> None:
    if foreign := _foreign(start, name):
        raise InputError(
            f"this is {foreign}, which kernelgen does not read; convert it to extended XYZ, PQR, "
            "PDB or PLY, or to CSV with a header such as x,y,z,q"
        )


def _foreign(start: str, name: PurePath) -> str | None:
    for foreign, (_, signature) in _FOREIGN.items():
        if signature and re.search(signature, start, re.M):
            return foreign
    for foreign, (suffixes, _) in _FOREIGN.items():
        if name.suffix.lower() in suffixes.split():
            return foreign
    return lookalikes.known_format([start], lookalikes.FOREIGN)


def _is_xyz(start: str, suffix: str) -> bool:
    count, comment, rest = [*start.lstrip().split("\n", 2), "", ""][:3]
    if not count.strip().isdigit():
        return False
    if re.search(r"\b(Properties|Lattice)\s*=", comment, re.I):
        return True
    label, *words = rest.lstrip().partition("\n")[0].split() or [""]
    if len(words) < 3 or not re.match(r"[-+\u2212]?(\.?\d|nan|inf)", words[0], re.I):
        return False
    if as_float(label) is None:
        return label[0].isalpha()
    # With numbers for elements, only the comment line sets it apart from a counted list of points.
    cells = comment.split()
    is_point = len(cells) == 1 + len(words) and None not in map(as_float, cells)
    return suffix == ".xyz" and label.isdigit() and not is_point
