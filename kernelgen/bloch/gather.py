"""The plain kernel that gathers the exponent of each orientation and thickness."""

from dataclasses import dataclass

import loopy as lp

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import unravel
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class Gather(KernelSpec):
    """i depth (M_i M_j U(h_j - h_i) + diagonal_i where i = j), for each matrix of a batch.

    A beam's key is linear in h, so a difference of keys finds U in the table.
    """

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("gather_exponent", self.real_dtype)
        batch, n, count, centre = map(writer.size, ("batch", "n", "n_entries", "centre"))
        table = writer.input("table", (2 * centre + 1,), is_complex=True)
        keys = writer.input("keys", (batch, n), dtype=INDEX)
        m, diagonal = (writer.input(name, (batch, n)) for name in ("m", "diagonal"))
        depths = writer.input("depths", (batch,))
        result = writer.output("result", (count,), is_complex=True)
        with writer.loop("entry", count, roles.Parallel()) as entry:
            at = unravel(writer, entry, "bij", {"i": n, "j": n})
            b, i, j = (at[k] for k in "bij")
            key_i, key_j = (writer.load("key", keys[b, k], INDEX) for k in (i, j))
            coupling = writer.fetch("m", m, b, i) * writer.fetch("m", m, b, j)
            value = coupling * writer.fetch("u", table, centre + key_j - key_i)
            offset = Value(writer, writer.load("offset", j - i))
            value = value + offset.select("==", 0, writer.fetch("s", diagonal, b, i), 0)
            writer.store(1j * writer.fetch("depth", depths, b) * value, result, entry)
        return writer.program()
