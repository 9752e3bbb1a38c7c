"""A CIF block's symmetry operations, from its list or from the name of its space group."""

import itertools
import re
from collections.abc import Iterable

import gemmi
import numpy as np

from kernelgen.bloch.cell import cell_vectors
from kernelgen.bloch.cif.block import Block
from kernelgen.bloch.cif.symmetry import misfit
from kernelgen.errors import InputError

_SYMBOL_TAGS = (
    "_space_group_name_h-m_alt",
    "_symmetry_space_group_name_h-m",
    "_space_group_name_h-m",
    "_space_group_name_h-m_full",
)
#: These name the type of the group, and say nothing of its setting.
_NUMBER_TAGS = ("_space_group_it_number", "_symmetry_int_tables_number")
_TYPE_TAGS = ("_space_group_name_h-m_ref", *_NUMBER_TAGS)
#: gemmi's table opens with the settings of International Tables.
_TABULATED = 530
#: The orthorhombic settings. Each odd one is its predecessor with the first two axes exchanged.
_AXES = ["abc", "ba-c", "cab", "-cba", "bca", "a-cb"]
_CODE = re.compile(rf"(?P<origin>[12])?(?P<axes>{'|'.join(_AXES)})?|(?P<choice>-?[abc][123]?)|[hr]")


def operations(block: Block, constants: np.ndarray) -> np.ndarray:
    """The 4 x 4 matrices, from the listed operations, or else the group's symbol or number."""
    hall = block.text("_space_group_name_hall", "_symmetry_space_group_name_hall")
    if found := _listed(block):
        _check_list(block, found, constants)
    elif hall:
        found = list(gemmi.symops_from_hall(hall))
    else:
        found = list(_named_group(block, constants).operations())
    matrices = _matrices(found)
    strain = misfit(matrices, cell_vectors(constants))
    if strain > 0.05:
        raise InputError("the symmetry does not fit the cell's lengths and angles")
    if strain > 0.01:
        block.doubts.append("the symmetry fits the cell's lengths and angles only roughly")
    return matrices


def _matrices(found: Iterable[gemmi.Op]) -> np.ndarray:
    return np.array([operation.float_seitz() for operation in found])


def _listed(block: Block) -> list[gemmi.Op]:
    if texts := block.texts("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz"):
        return [_operation(text or "?") for text in texts]

    def spatial(*tags: str) -> list[gemmi.Op]:
        # A magnetic operation's fourth part reverses time, which moves no atom.
        return [_operation(",".join((text or "?").split(",")[:3])) for text in block.texts(*tags)]

    magnetic = spatial("_space_group_symop_magn_operation_xyz")
    centerings = spatial("_space_group_symop_magn_centering_xyz") or [gemmi.Op()]
    return [centering * operation for centering in centerings for operation in magnetic]


def _operation(text: str) -> gemmi.Op:
    try:
        operation = gemmi.Op(text)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot read the symmetry operation {text!r}: {error}") from None
    if abs(operation.det_rot()) != gemmi.Op.DEN**3:
        raise InputError(f"{text!r} is no symmetry operation, since it changes volumes")
    return operation


def _check_list(block: Block, listed: list[gemmi.Op], constants: np.ndarray) -> None:
    distinct = {operation.wrap().triplet(): operation for operation in listed}
    named = _from_symbol(block.text(*_SYMBOL_TAGS) or "", constants)
    products = itertools.product(distinct.values(), repeat=2)
    if any((a * b).wrap().triplet() not in distinct for a, b in products):
        block.doubts.append("the listed symmetry operations are no group, so some may be missing")
    elif named and len(named.operations()) > len(distinct):
        block.doubts.append(
            f"{named.hm} has {len(named.operations())} symmetry operations, and only the "
            f"{len(distinct)} that the file lists are used"
        )


def _named_group(block: Block, constants: np.ndarray) -> gemmi.SpaceGroup:
    written = block.text(*_SYMBOL_TAGS, *_TYPE_TAGS)
    if written is None:
        raise InputError(_why_no_group(block))
    is_type = not block.text(*_SYMBOL_TAGS) or written.isdigit()
    basis = block.text("_space_group_transform_pp_abc", "_space_group_transform_qq_xyz") or "a,b,c"
    if is_type and basis.replace(" ", "").lower() not in ("a,b,c", "x,y,z", "a,b,c;0,0,0"):
        raise InputError(
            f"the space group {written!r} is transformed by {basis!r}; list its symmetry operations"
        )
    group = _from_symbol(written, constants)
    if group is None:
        raise InputError(
            f"unknown space group {written!r}; write its full symbol, as in 'P 1 1 21/b', "
            "or list its symmetry operations"
        )
    number = block.stated(*_NUMBER_TAGS)
    if number and number != group.number:
        block.doubts.append(
            f"the symbol {written!r} is used, which is space group {group.number}, "
            f"and the file's number is {number:g}"
        )

    suffix = _split_suffix(written)[1]
    origin = suffix if suffix in ("1", "2") else None
    if code := block.text("_space_group_it_coordinate_system_code"):
        parts = _CODE.fullmatch(code.lower())
        origin = origin or (parts and parts["origin"])
        coded = _in_setting(group, parts["axes"] or parts["choice"]) if parts else None
        if coded is None and is_type:
            raise InputError(f"the space group {written!r} has no setting {code!r}")
        if coded and is_type:
            group = coded
        elif coded is None or coded.hm != group.hm:
            # Some programs write the standard short symbol, whatever the setting.
            is_standard = group.hm == gemmi.find_spacegroup_by_number(group.number).hm
            group = coded if coded and is_standard and "1" not in written.split() else group
            block.doubts.append(
                f"the symbol {written!r} and the setting {code!r} differ; {group.hm} is used"
            )
    if group.ext not in ("1", "2"):
        return group
    if not origin:
        raise InputError(
            f"the space group {written!r} has two origins, which give different crystals; "
            f"write '{group.hm}:1' or '{group.hm}:2', or list the symmetry operations"
        )
    return gemmi.find_spacegroup_by_name(f"{group.hm}:{origin}")


def _why_no_group(block: Block) -> str:
    if block.has("_space_group_symop_ssg") or block.has("_space_group_ssg"):
        kind = "a modulated structure with a superspace group"
    elif block.has("_space_group_magn") or block.has("_space_group_symop_magn"):
        kind = "a magnetic structure with no list in _space_group_symop_magn_operation.xyz"
    elif block.has("_space_group") or block.has("_symmetry_space") or block.has("_parent_space"):
        kind = "a structure whose space group has no Hermann-Mauguin symbol or number"
    else:
        return (
            "there are no symmetry operations and no space group; if every atom is listed, "
            "add the line: _space_group_name_H-M_alt 'P 1'"
        )
    return f"this is {kind}; list the operations on x, y, z in _space_group_symop_operation_xyz"


def _split_suffix(written: str) -> tuple[str, str]:
    """A symbol in plain characters, and its origin or axes: 1, 2, H, R or nothing."""
    symbol = re.sub(r"\((\d)\)(?<=\d\(\d\))|[_~${}]", r"\1", written)
    symbol = re.sub(r"(?i)\s*\(origin (?:choice )?([12])\)", r":\1", symbol)
    symbol = re.sub(r"(?i)\s*(\((no\.?|#)? *\d+\)|#\d+)$", "", symbol)
    parts = re.fullmatch(r"(.*?\S)\s*(?::\s*(\S+)|\s([SZ])|(Z))", symbol)
    if not parts:
        return symbol, ""
    suffix = parts[2] or parts[3] or parts[4]
    # S and Z are one database's marks for the two origins.
    return parts[1], {"S": "1", "Z": "2"}.get(suffix, suffix)


def _from_symbol(written: str, constants: np.ndarray) -> gemmi.SpaceGroup | None:
    """gemmi's group for a Hermann-Mauguin symbol or a number, or None."""
    symbol, suffix = _split_suffix(written)

    def find(name: str) -> gemmi.SpaceGroup | None:
        name += f":{suffix}" if suffix else ""
        return gemmi.find_spacegroup_by_name(name, constants[3], constants[5])

    if symbol.isdigit():
        group = gemmi.find_spacegroup_by_number(int(symbol)) if 0 < int(symbol) <= 230 else None
        return group and find(group.hm)
    group, compact = find(symbol), "".join(symbol.split())
    if short := re.fullmatch(r"([A-Z])(21?(?:/[a-z])?|[a-z])", compact.capitalize()):
        # A short monoclinic symbol leaves the unique axis to the cell.
        forms = ("{} 1 {} 1", "{} 1 1 {}", "{} {} 1 1")
        settings = [each for form in forms if (each := find(form.format(*short.groups())))]
        cell = cell_vectors(constants)
        fitting = [each for each in settings if misfit(_matrices(each.operations()), cell) < 1e-4]
        if len(fitting) == 1:
            return fitting[0]
    if group is None and (compact.count("/") > 1 or re.search("/.*-3|-3.*/", compact)):
        # A full symbol names the axes beside the planes. The short one keeps only a main axis.
        lattice, rest = compact[0], re.sub("(?<!^4)21?/", "", compact[1:])
        return find(lattice + rest) or find(lattice + re.sub(r"^4\d?/", "", rest))
    return group


def _in_setting(group: gemmi.SpaceGroup, code: str | None) -> gemmi.SpaceGroup | None:
    """The same type of group in the setting that a code of International Tables names."""
    if code is None or not 3 <= group.number <= 74 or (code == "abc" and group.number < 16):
        return group
    table = itertools.islice(gemmi.spacegroup_table(), _TABULATED)
    settings = {each.qualifier or "abc": each for each in table if each.number == group.number}
    # The table has each symbol once, so a code may have to give way to an equivalent one.
    if code in _AXES:
        k = _AXES.index(code)
        equivalents = [code, _AXES[k ^ 1], _AXES[k % 2], "abc"]
    else:
        axis, choice = code.lstrip("-")[0], code.lstrip("-")[1:] or "1"
        mirrored = "321" if group.hm[0] == "P" else "213"
        swapped = mirrored[int(choice) - 1] if code[0] == "-" else choice
        equivalents = [code, axis + swapped, axis]
    return next((settings[each] for each in equivalents if each in settings), None)
