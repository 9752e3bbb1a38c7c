"""Sums by blocks, so that rounding errors do not grow with the number of terms."""

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest, roles, steps

_KAHAN = roles.Comment("Add the block's sum to the total by Kahan's method.")


def split_into_blocks(
    kernel: lp.LoopKernel, loop: str, size: int
) -> tuple[lp.LoopKernel, str, str]:
    """Also returns the two new loops.

    for j   ->   for j_block:  for j_term:  j = size*j_block + j_term
    """
    fresh = kernel.get_var_name_generator()
    block, term = fresh(f"{loop}_block"), fresh(f"{loop}_term")
    return steps.split_iname(kernel, loop, size, outer_iname=block, inner_iname=term), block, term


@steps.step("Sum each block apart, and add the blocks by Kahan's method.")
def compensate(kernel: lp.LoopKernel, terms: str) -> tuple[lp.LoopKernel, list[str]]:
    """Add each block up apart, and the blocks by Kahan's method. Also returns the partial sums.

    A fold likewise keeps a partial state, which then is a term for the whole.

    for j_block                      for j_block
        for j_term            ->         partial = 0
            total += term                for j_term:  partial += term
                                         total, carry = two_sum(total, partial + carry)

    loopy's `split_reduction_inward` makes partial sums too, but adds them up plainly.
    """
    before, body, after = nest.around(kernel, terms)
    per_block = frozenset.intersection(*(insn.within_inames for insn in body)) - {terms}
    fresh = kernel.get_var_name_generator()
    partials, starts, merges = {}, [], []
    for name in nest.written(insn for insn in body if nest.has_role(insn, roles.Sum)):
        names = [fresh(f"{name}_{suffix}") for suffix in ("partial", "carry", "next")]
        kernel = nest.with_temporaries_like(kernel, dict.fromkeys(names, name))
        total, partial, carry, following = map(p.Variable, (name, *names))
        zero = kernel.temporary_variables[name].dtype.numpy_dtype.type(0)
        start = next(k for k, insn in enumerate(before) if name in insn.assignee_var_names())
        before.insert(start, nest.assignment(carry, zero, before[start].within_inames))
        partials[name] = partial
        starts.append(nest.assignment(partial, zero, per_block))
        merges += [
            nest.assignment(*step, per_block, _KAHAN)
            for step in (
                (partial, partial + carry),
                (following, total + partial),
                (carry, total - following + partial),
                # An infinite total makes the carry NaN, and should stay infinite.
                (carry, p.If(p.Comparison(carry, "==", carry), carry, zero)),
                (total, following),
            )
        ]
    # A list rounds nothing.
    shapes = {name: kernel.temporary_variables[name].shape for name in nest.fold_terms(body)}
    states = {} if any(shapes.values()) else nest.fold_terms(body)
    for name, term in states.items():
        partial = partials[name] = p.Variable(fresh(f"{name}_partial"))
        kernel = nest.with_temporaries_like(kernel, {partial.name: name})
        initial = next(insn for insn in before if name in insn.assignee_var_names())
        starts.append(nest.assignment(partial, initial.expression, per_block))
        merges.append(nest.assignment(p.Variable(term), partial, per_block))
    steps = nest.fold_steps(body) if states else []
    merges += [insn.copy(within_inames=per_block, tags=frozenset()) for insn in steps]
    body = list(map(nest.substitution(partials), body))
    return (
        nest.in_order(kernel, [*before, *starts, *body, *merges, *after]),
        [partial.name for partial in partials.values()],
    )
