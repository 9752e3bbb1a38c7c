"""The one kernel of all translations: a list of small matrix products on scattered rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import loopy as lp

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.fmm.compression.expansions import STEP
from kernelgen.particles.fmm.passes.jobs import Job
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

#: A CPU takes this many terms at once, which saves it from keeping totals.
ONE_PANEL = 256


@dataclass(frozen=True)
class ProductsSpec(KernelSpec):
    """For each job, add the product of some rows of `vectors` with a table to rows of `totals`.

    No two jobs of a launch add to the same number, and none reads what another writes.
    """

    is_complex: bool
    has_complex_tables: bool
    most_rows: int
    most_terms: int

    def meanings(self) -> dict[str, str]:
        return {"jobs": ", ".join(Job._fields), "rows": "an index of `vectors` and one of `totals`"}

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("translate", self.real_dtype)
        first_job, n_jobs = writer.size("first_job"), writer.size("n_jobs")
        jobs = writer.input("jobs", (first_job + n_jobs, len(Job._fields)), dtype=INDEX)
        rows = writer.input("rows", (writer.size("n_all_rows"), 2), dtype=INDEX)
        tables = writer.input("tables", (writer.size("n_entries"),), self.has_complex_tables)
        factors = writer.input("factors", (writer.size("n_factors"),))
        vectors = writer.input("vectors", (writer.size("n_vectors"),), self.is_complex)
        totals = writer.updated("totals", (writer.size("n_totals"),), self.is_complex)
        with writer.loop("job", n_jobs, roles.Parallel()) as index:
            places = Job(*(jobs[first_job + index, k] for k in range(len(Job._fields))))
            job = Job(*(writer.load(*field, INDEX) for field in places._asdict().items()))

            def loop(name: str, length: Any, *role: Any) -> Any:
                # Read inside the innermost loop so far, since loopy needs its domains in one chain.
                return writer.loop(name, writer.variable(f"{name}_end", length, INDEX), *role)

            tiled = roles.Parallel(), roles.Tiled()
            with (
                loop("row", places.n_rows, *tiled, roles.AtMost(self.most_rows)) as row,
                loop("column", places.n_columns, *tiled, roles.AtMost(STEP)) as column,
            ):
                start = job.vector_base + job.vector_stride * rows[job.first_row + row, 0]
                start = writer.load("vector_start", start, INDEX)
                sums = [writer.variable("total", 0.0) for _ in range(1 + self.is_complex)]
                summed = roles.Reduction(), roles.AtMost(self.most_terms)
                with loop("term", places.n_terms, *summed) as term:
                    entry = job.table_start + job.table_stride * term + column
                    factor = writer.fetch("term_factor", factors, job.term_factors + term)
                    # A value of its own, which a schedule then computes once for all rows.
                    parts = (factor * writer.fetch("entry", tables, entry)).parts(
                        self.has_complex_tables
                    )
                    weight = Value(writer, *(writer.load("weight", part) for part in parts))
                    product = writer.fetch("coefficient", vectors, start + term) * weight
                    product.add_to(sums, roles.Sum())
                start = job.total_base + job.total_stride * rows[job.first_row + row, 1]
                place = writer.load("total_start", start, INDEX) + column
                factor = writer.fetch("column_factor", factors, job.column_factors + column)
                total = factor * Value(writer, *map(writer.read, sums))
                writer.store(writer.fetch("earlier", totals, place) + total, totals, place)
        return writer.program()


@dataclass(frozen=True)
class ZerosSpec(KernelSpec):
    """Set all of `values` to zero."""

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("zeros", self.real_dtype)
        n_values = writer.size("n_values")
        values = writer.output("values", (n_values,))
        with writer.loop("place", n_values, roles.Parallel()) as place:
            writer.assign(values[place], 0.0)
        return writer.program()


@dataclass(frozen=True)
class MergeSpec(KernelSpec):
    """The sum of the rows of `copies`."""

    is_irregular = True

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("merge", self.real_dtype)
        n_copies, n_values = writer.size("n_copies"), writer.size("n_values")
        copies = writer.input("copies", (n_copies, n_values))
        values = writer.output("values", (n_values,))
        with writer.loop("place", n_values, roles.Parallel()) as place:
            total = writer.variable("total", 0.0)
            with writer.loop("copy", n_copies) as copy:
                writer.assign(total, total + writer.load("value", copies[copy, place]))
            writer.assign(values[place], total)
        return writer.program()
