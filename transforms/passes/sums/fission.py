"""Cut a short loop into stages, so that a CPU can overlap its iterations."""

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.loopy_compat import with_ids

_AHEAD = roles.Comment("The block's arguments come first, so that its calls can overlap.")


@steps.step("Compute a block's first arguments ahead, so that its calls overlap.")
def fission_at_call(kernel: lp.LoopKernel, terms: str, length: int) -> lp.LoopKernel:
    """Compute the first call's arguments for a whole block, before the rest of the loop.

    for j                              for j_ahead:  s[j] = dx*dx + dy*dy
        t = rsqrt(dx*dx + dy*dy)  ->   for j:  t = rsqrt(s[j]);  total += q*t
        total += q*t

    A processor looks only so many instructions ahead. With one long chain of dependent ones in
    each iteration, that window holds too few chains to keep its multipliers busy.

    loopy's `precompute` would join the loads and the arithmetic in one instruction, which then
    could not be a vector's.
    """
    before, body, after = nest.around(kernel, terms)
    carried = set(nest.written(before)) & set(nest.written(body))
    calls = (k for k, insn in enumerate(body) if isinstance(insn, lp.CallInstruction))
    cut = next(calls, None)
    if cut is None or len({insn.within_inames for insn in body}) > 1:
        return kernel

    call, fresh = body[cut], kernel.get_var_name_generator()
    dtype = kernel.temporary_variables[call.assignee_var_names()[0]].dtype
    buffers = {fresh("ahead"): argument for argument in call.expression.parameters}
    places = tuple(p.Variable(name)[(p.Variable(terms),)] for name in buffers)
    stores = [
        nest.assignment(place, value, call.within_inames)
        for place, value in zip(places, buffers.values(), strict=True)
    ]
    first = nest.without_unused([*body[:cut], *stores], buffers)
    if any(not carried.isdisjoint(insn.dependency_names()) for insn in first):
        return kernel
    first[0] = first[0].tagged(_AHEAD)
    call = call.copy(expression=p.Call(call.expression.function, places))
    # The rest of the loop takes an argument from its buffer too, and does not compute it again.
    stored = dict(zip(buffers.values(), places, strict=True))
    assigned = [name for insn in body for name in insn.assignee_var_names()]
    start = [
        insn.copy(expression=stored[insn.assignee])
        if insn.assignee in stored and assigned.count(insn.assignee_name) == 1
        else insn
        for insn in body[:cut]
    ]
    second = nest.without_unused([*start, call, *body[cut + 1 :]], carried)

    kernel = nest.in_order(
        kernel,
        [*before, *first, *second, *after],
        temporary_variables={
            **kernel.temporary_variables,
            **{
                name: lp.TemporaryVariable(
                    name, dtype, shape=(length,), order="C", address_space=lp.AddressSpace.PRIVATE
                )
                for name in buffers
            },
        },
    )
    copies = kernel.instructions[len(before) :][: len(first)]
    return steps.duplicate_inames(
        kernel,
        terms,
        within=with_ids(insn.id for insn in copies),
        new_inames=[fresh(f"{terms}_ahead")],
    )
