"""The elements on a CIF file's sites, and whether they add up to its formula."""

import re

import gemmi
import numpy as np

from kernelgen.bloch.cif.block import Block
from kernelgen.bloch.scattering import atomic_number, lobato
from kernelgen.errors import InputError

_HYDROGEN, _OXYGEN = 1, 8
_AMOUNT = r"\d+\.?\d*|\.\d+"
_SHARE = r"[01]?\.\d+|1\.?"
_CHARGE = r"(?:\d?[-+](?![\d.])|[-+]\d(?![\d.]))?"
#: One term of a mixed type: 0.8Nb, as in 0.8Nb + 0.2Zr, or Nb0.8.
_TERMS = [
    re.compile(rf"(?P<share>{_SHARE}) *\*? *(?P<name>[A-Za-z]{{1,2}}){_CHARGE}[ +,]*"),
    re.compile(r"(?P<name>[A-Z][a-z]?)[ :]*(?P<share>0?\.\d+)[ +,]*"),
]


class Chemistry:
    """Reads elements in the light of what else the block says of its content."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._formula = _formula(block.text("_chemical_formula_sum") or "")
        types = [_letters(text) for text in block.texts("_atom_type_symbol")]
        self._expected = set(self._formula) or set(map(_number, types))
        self._guesses: dict[str, int] = {}

    def elements_of(self, symbol: str | None, label: str | None) -> list[tuple[int, float]]:
        """Each atomic number on a site, with its share."""
        if symbol and (mixture := _mixture(symbol)):
            return mixture
        text = symbol or label or ""
        name = _letters(text)
        if name.lower().startswith("wat") or name in ("OH", "OW", "Ow", "Oh") or symbol == "H2O":
            return [(_OXYGEN, 1.0)]
        if not symbol:
            return [(self._from_label(text, name), 1.0)]
        others = set(map(_number, re.findall("[A-Z][a-z]?", symbol[len(name) :])))
        if others - {0, _HYDROGEN, _number(name)}:
            raise InputError(
                f"the type {symbol!r} names several elements; give their shares, as in "
                "'0.8Nb + 0.2Zr', or a row for each"
            )
        return [(_number(name) or atomic_number(symbol), 1.0)]

    def _from_label(self, label: str, name: str) -> int:
        """From a label such as Si1, Ow2 or C12A."""
        readings = [number for number in map(_number, {name[:2]: 0, name[:1]: 0}) if number]
        if not readings:
            return atomic_number(label or None)
        # Ca1 is calcium, but CA may be an alpha carbon, and Carbon is no calcium.
        is_plain = len(readings) == 1 or (name[:2].istitle() and not name[2:3].islower())
        expected = [number for number in readings if number in self._expected]
        number = (expected or readings)[0]
        is_mixed = any(map(_number, re.findall("[A-Z][a-z]", label[1:])))
        if is_mixed or not (is_plain or len(expected) == 1):
            self._guesses[label] = number
        return number

    def check(self, elements: np.ndarray, occupancies: np.ndarray) -> None:
        """Note the doubts about the whole cell's atoms."""
        doubts = self._block.doubts
        if self._guesses:
            listed = [f"{label} as {_name(number)}" for label, number in self._guesses.items()]
            doubts.append(
                f"with no _atom_site_type_symbol, these labels are ambiguous and were read so: "
                f"{', '.join(listed[:8])}{', ...' * (len(listed) > 8)}"
            )
        if occupancies.max() > 1.05:
            doubts.append(f"an occupancy is {occupancies.max():g}, which is more than a full site")
        content = {int(z): float(occupancies[elements == z].sum()) for z in np.unique(elements)}
        units = self._block.stated("_cell_formula_units_z")
        if self._formula and not _agree(content, self._formula, units):
            found = " ".join(f"{_name(z)}{amount:.4g}" for z, amount in content.items())
            doubts.append(
                f"the cell holds {found}, but the file's formula is "
                f"{self._block.text('_chemical_formula_sum')!r}"
                + (f" with Z = {units:g}" if units else "")
                + "; check the space group, its setting, the elements and the occupancies"
            )


def _letters(text: str | None) -> str:
    return re.split("[^A-Za-z]", text or "")[0]


def _number(name: str) -> int:
    """The atomic number, or 0 if there is no such element with a scattering factor."""
    number = gemmi.Element(name).atomic_number if 1 <= len(name) <= 2 else 0
    return number if number <= len(lobato()) else 0


def _name(number: int) -> str:
    return gemmi.Element(number).name


def _mixture(symbol: str) -> list[tuple[int, float]]:
    for pattern in _TERMS:
        terms = list(pattern.finditer(symbol))
        if terms and "".join(term[0] for term in terms) == symbol:
            shares: dict[int, float] = {}
            for term in terms:
                number = atomic_number(term["name"])
                shares[number] = shares.get(number, 0) + float(term["share"])
            if sum(shares.values()) > 1.02:
                raise InputError(f"the shares of the type {symbol!r} add up to more than 1")
            return list(shares.items())
    return []


def _formula(text: str) -> dict[int, float]:
    """The amounts in a sum formula, or none if it is not a plain one."""
    # In capitals, only spaces tell CO from C O.
    element = "[A-Z]{1,2}" if text.isupper() and " " in text else "[A-Z][a-z]?"
    term = rf"({element})({_AMOUNT})?\s*"
    if re.sub(term, "", text):
        return {}
    amounts: dict[int, float] = {}
    for name, amount in re.findall(term, text):
        amounts[_number(name)] = amounts.get(_number(name), 0) + float(amount or 1)
    return {} if 0 in amounts else amounts


def _agree(content: dict[int, float], formula: dict[int, float], units: float | None) -> bool:
    heavy = sum(amount for z, amount in formula.items() if z != _HYDROGEN)
    if not units and not heavy:
        return set(content) == set(formula)
    units = units or sum(amount for z, amount in content.items() if z != _HYDROGEN) / heavy
    for z in content.keys() | formula.keys():
        expected = units * formula.get(z, 0)
        excess = content.get(z, 0) - expected
        # Formulas are rounded, and many structures leave out hydrogen that was not located.
        if (excess if z == _HYDROGEN else abs(excess)) > 0.02 * expected + 0.05 * units:
            return False
    return True
