"""Stage a block's loads through local memory, value by value."""

from collections.abc import Sequence

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.uniformity import varying_temporaries
from kernelgen.transforms.device import WIDEST_READ


def shared_loads(kernel: lp.LoopKernel, terms: str, lane_loop: str) -> list[lp.InstructionBase]:
    """The loads in a flat loop that are alike in all lanes, and that depend on only such loads."""
    body, found = nest.around(kernel, terms)[1], []
    own = {lane_loop, *varying_temporaries(kernel, lane_loop), *nest.written(body)}
    # Threads whose loops differ in length could not wait for each other.
    if len({insn.within_inames for insn in body}) > 1 or own & kernel.all_params():
        return []
    for insn in body:
        load = getattr(insn, "expression", None)
        is_load = isinstance(load, p.Subscript) and load.aggregate.name in kernel.arg_dict
        if is_load and own.isdisjoint(insn.read_dependency_names()) and not insn.predicates:
            found.append(insn)
            own -= {*insn.assignee_var_names()}
    return found


def needs_values(kernel: lp.LoopKernel, terms: str, parallel: Sequence[str]) -> bool:
    """Whether `add_prefetch` cannot serve, which takes no index from another parallel loop."""
    outer = {name for loop in parallel[:-1] for name in (loop, *varying_temporaries(kernel, loop))}
    loads = shared_loads(kernel, terms, parallel[-1])
    return nest.is_ragged(kernel, terms) or any(outer & i.read_dependency_names() for i in loads)


@steps.step("Let the threads load a block's terms to local memory together.")
def prefetch_values(
    kernel: lp.LoopKernel, terms: str, lane_loop: str, threads: int, block: int, left: Expression
) -> lp.LoopKernel:
    """Each thread does the loads of some terms for all. `left` counts the terms from this block on.

    for j_term                       all threads together, for each term t:
        k = order[j]          ->         k = order[j];  tile[t, :] = y[k], q[k]
        use y[k], q[k]               for j_term:  use tile[j_term, :]

    `add_prefetch` cannot serve: loopy lets no loop over threads have a bound that is read from
    memory. This also follows a load through an index, and keeps a term's values side by side.
    """
    loads, fresh = shared_loads(kernel, terms, lane_loop), kernel.get_var_name_generator()
    if not loads:
        return kernel
    before, body, after = nest.around(kernel, terms)
    step, thread = fresh("fetch_step"), fresh("fetch_thread")
    inside = body[0].within_inames - {terms} | {step, thread}
    place = threads * p.Variable(step) + p.Variable(thread)
    exists = frozenset({p.Comparison(place, "<", left), p.Comparison(place, "<", block)})

    copies = {name: fresh(f"{name}_fetched") for name in nest.written(loads)}
    kernel = nest.with_temporaries_like(kernel, {new: old for old, new in copies.items()})
    renamed = nest.substitution({terms: place} | {a: p.Variable(b) for a, b in copies.items()})
    fetches = [renamed(insn) for insn in loads]
    used = {name for insn in body if insn not in loads for name in insn.read_dependency_names()}
    temporaries, staged = dict(kernel.temporary_variables), {}
    for dtype in dict.fromkeys(temporaries[name].dtype for name in copies if name in used):
        names = [name for name in copies if name in used and temporaries[name].dtype == dtype]
        read, tile = WIDEST_READ // dtype.itemsize, p.Variable(fresh("terms_tile"))
        temporaries[tile.name] = lp.TemporaryVariable(
            tile.name,
            dtype,
            shape=(block, -(-len(names) // read) * read),
            order="C",
            address_space=lp.AddressSpace.LOCAL,
            alignment=WIDEST_READ,
        )
        for k, name in enumerate(names):
            fetches.append(nest.assignment(tile[place, k], p.Variable(copies[name]), ()))
            staged[name] = tile[p.Variable(terms), k]

    fetches = [insn.copy(within_inames=inside, predicates=exists) for insn in fetches]
    body = [
        insn.copy(expression=staged[insn.assignee.name]) if insn in loads else insn
        for insn in body
        if insn not in loads or insn.assignee.name in staged
    ]
    loops = [nest.interval(step, 0, -(-block // threads)), nest.interval(thread, 0, threads)]
    kernel = nest.in_order(
        kernel,
        [*before, *fetches, *body, *after],
        domains=[*kernel.domains, *loops],
        temporary_variables=temporaries,
    )
    return nest.pruned(steps.tag_inames(kernel, {step: "unr_hint", thread: "l.0"}))
