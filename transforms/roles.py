"""The words in which a plain kernel says what may be done to it.

A plain kernel lists its instructions in the order they run, and gives each loop a domain of its
own. Only plain loads and stores touch its array arguments. Roles are loopy tags: a transform
finds its way by them, and never by a name.
"""

from pytools.tag import Tag, tag_dataclass


@tag_dataclass
class Plain(Tag):
    """On a kernel: it has the form described above."""


@tag_dataclass
class Rough(Tag):
    """On a kernel: its functions need be no more accurate than they are in float32."""


@tag_dataclass
class Parallel(Tag):
    """A loopy tag for a loop whose iterations are independent. It takes no arguments.

    It is a promise, for a loop that isl cannot prove independent: if two iterations do touch an
    entry that one of them writes, the result is undefined. `optimize` raises `InputError` if the
    loop's bounds are not arguments, or if the kernel writes an array outside it.

    >>> from kernelgen.transforms import Parallel, optimize
    >>> import loopy as lp
    >>> arrays = [lp.GlobalArg("out, a", "float64", "n"), lp.GlobalArg("to", "int32", "n"), ...]
    >>> scatter = lp.make_kernel(
    ...     "{[i]: 0 <= i < n}", "out[to[i]] = a[i]", arrays, lang_version=(2018, 2)
    ... )
    >>> tuned = optimize(lp.tag_inames(scatter, {"i": Parallel()}), "gpu")
    >>> "out[to[128 * gid(0) + lid(0)]]" in lp.generate_code_v2(tuned).device_code()
    True
    """


@tag_dataclass
class Reduction(Tag):
    """On a loop: its iterations only feed `Sum` or `Fold` instructions, in any order."""


@tag_dataclass
class Unrolled(Tag):
    """On a loop of fixed length: it pays to write it out."""


@tag_dataclass
class Tiled(Tag):
    """On the two innermost parallel loops around a sum: no load in the sum depends on both."""


@tag_dataclass
class AtMost(Tag):
    """On a loop: it runs at most `length` times."""

    length: int


@tag_dataclass
class Long(Tag):
    """On a parallel loop of a product: it is expected to be long. Any length is still right."""


@tag_dataclass
class Sum(Tag):
    """On an instruction `total = total + term`, where the total starts at zero."""


@tag_dataclass
class Fold(Tag):
    """On the instructions that merge a term into a reduction's state, other than by adding.

    `terms` pairs each variable of the state with the one that holds the term's value for it.
    A state is itself a valid term, so the same instructions merge two partial results. Where
    the state is made of arrays, such as a sorted list, each of its entries is one.
    """

    terms: tuple[tuple[str, str], ...]


@tag_dataclass
class Tiebreak(Tag):
    """On an instruction that has no effect as long as a fold meets its terms in their order."""


@tag_dataclass
class Repair(Tag):
    """On an instruction that overwrites a term only where that term is not finite."""


@tag_dataclass
class Shortcut(Tag):
    """On an instruction that gives a term by less arithmetic, just before its `Replacement`."""


@tag_dataclass
class Replacement(Repair):
    """On an instruction that overwrites a `Shortcut`'s term.

    The two agree to rounding wherever the shortcut is finite and within its `Limit`.
    """


@tag_dataclass
class Limit(Shortcut):
    """On an instruction that sets a variable: shortcuts hold where that is from 0 to `highest`."""

    highest: float


@tag_dataclass
class Exit(Tag):
    """On an instruction that sets a flag: once it is zero, the rest of its loop has no effect."""


@tag_dataclass
class Comment(Tag):
    """On an instruction: a line for the code's reader, which stands before the loops it opens."""

    text: str


@tag_dataclass
class ByLane(Tag):
    """On an instruction that no vector can do, such as a conversion: each lane does it alone."""


@tag_dataclass
class Careful(Tag):
    """On a call: a NaN from it might not reach the sum, so it may not be `Quick`.

    On a kernel: most blocks have a term that is not finite, so speculation would not pay.
    """


# The transforms write the four below, for later steps to read.


@tag_dataclass
class Jammed(Tag):
    """On a loop: it takes a few iterations of an outer parallel loop, inside the innermost one."""


@tag_dataclass
class Quick(Tag):
    """On a call: it may give NaN for rare arguments, since the result is checked."""


@tag_dataclass
class Approximate(Tag):
    """On an instruction: its roots and reciprocals may be a unit or two off in the last place."""


@tag_dataclass
class Vote(Tag):
    """On `outcome = flag`: tells whether the flag is nonzero in any of a thread's lanes."""
