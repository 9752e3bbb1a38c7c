"""Check a call's strengths, which decide the shapes of its results."""

from collections.abc import Sequence

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.ir.plan import Shape
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.arguments.rows import Rows
from kernelgen.runtime.backend import Array, ArrayLike


def read_strengths(
    call: CallArrays,
    rows: Rows,
    kernels: Sequence[Kernel],
    shared: ArrayLike,
    each: Sequence[ArrayLike] | None,
) -> tuple[tuple[Strengths, ...], dict[str, Array], list[Shape]]:
    """Return each kernel's strengths, their arrays by name, and the shape of each result."""
    if each is not None and shared is not None:
        raise InputError("pass strengths or strengths_each, not both")
    if each is not None and (not isinstance(each, list | tuple) or len(each) != len(kernels)):
        raise InputError(f"strengths_each must be a list of {len(kernels)}, one for each kernel")
    given = enumerate([shared] if each is None else each)
    found = [(k, None if value is None else call.array(value, "strengths")) for k, value in given]

    strengths, shapes = [], []
    for kernel, (k, array) in zip(kernels, found * len(kernels), strict=False):
        sides: Shape = ()
        if array is None:
            strengths.append(Strengths(None, 1, False))
        else:
            leading, sides = _split(tuple(array.shape), kernel.shape[1:], rows)
            count, is_complex = sides[0] if sides else 1, array.dtype.kind == "c"
            strengths.append(Strengths(k, count, is_complex, rows.varies(leading)))
        shapes.append((*rows.batch, rows.counts["target"], *kernel.shape[:1], *sides))
    named = {f"strengths{k}": array for k, array in found if array is not None}
    return tuple(strengths), named, shapes


def _split(shape: Shape, columns: Shape, rows: Rows) -> tuple[Shape, Shape]:
    """The batch axes and the axis of right-hand sides. One set may serve a whole batch."""
    rank, count = 0 if len(shape) == 1 + len(columns) else rows.rank, rows.counts["source"]
    leading, length, trailing = shape[:rank], shape[rank : rank + 1], shape[rank + 1 :]
    if length != (count,) and not rows.rank:
        raise rows.wrong_length("source", "strengths", shape)
    fits = length == (count,) and all(
        a in (1, b) for a, b in zip(leading, rows.batch, strict=False)
    )
    if not fits or trailing[: len(columns)] != columns or trailing[len(columns) + 1 :]:
        lengths = *rows.batch, count, *columns
        expected = ", ".join(map(str, lengths))
        raise InputError(
            f"strengths has shape {shape}, and must have shape "
            f"({expected}{',' * (not lengths[1:])}), or ({expected}, k) for k right-hand sides"
        )
    return leading, trailing[len(columns) :]
