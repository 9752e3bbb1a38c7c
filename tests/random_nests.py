"""Random affine loop nests, each written both as a loopy kernel and as plain Python.

All values are positive, so nothing cancels, and a sum in any order is accurate in every entry.
Conditions read only indices and inputs, so rounding cannot change a branch.

To check more seeds than the tests do: `python tests/random_nests.py FIRST LAST [KIND ...]`.
A CPU runs a group's threads in order, which hides most races: put `oclgrind --data-races` first.
"""

import itertools
import math
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from kernelgen import transforms

PALETTES = [
    ["float32"],
    ["float32"],
    ["float64"],
    ["float64"],
    ["int32"],
    ["int32", "int64"],
    ["float32", "float64"],
    ["int32", "float32", "float64"],
]
#: A draw is thrown away if Python would take too long over it.
MOST_ITERATIONS, MOST_ENTRIES = 20_000, 500_000


@dataclass
class Loop:
    """`for name in range(start, stop)`, which stays within `range(least, size)`."""

    name: str
    start: str
    stop: str
    least: int
    size: int | str
    body: list = field(default_factory=list)

    @property
    def is_triangular(self):
        return (self.start, self.stop) != (str(self.least), str(self.size))


@dataclass
class Assignment:
    target: str
    #: Both languages read this text alike. With a reduction, it has {} in the reduction's place.
    value: str
    condition: str | None = None
    #: The operation, its loops, and its term.
    reduction: tuple | None = None


@dataclass
class Variable:
    name: str
    dtype: str
    #: For each axis, the coefficients of n, m and 1 in its length.
    shape: list

    @property
    def lengths(self):
        terms = ([f"{c}*{size}" for size, c in axis.items() if c] for axis in self.shape)
        return [" + ".join(axis) or "0" for axis in terms]


def is_integer(dtype):
    return dtype.startswith("int")


def length_of(size, factor=1, extra=0):
    length = Counter({size: factor} if isinstance(size, str) else {1: factor * size})
    return length + Counter({1: extra})


def plus(text, number):
    return f"{text} + {number}" if number else text


class Generator:
    """Draws one kernel. `loops` are those around a statement, and `scope` the privates set."""

    def __init__(self, random):
        self.random, self.numbers = random, itertools.count()
        self.palette = random.choice(PALETTES)
        #: The chance of each thing that may carry a dependence. At 0, loops nest in any order.
        self.hazard = random.choice([0, 0, 0.1, 0.3])
        #: The chance of each other departure from the plainest code.
        self.oddity = random.choice([0.05, 0.2, 0.4])
        self.inputs, self.outputs, self.privates, self.loops = [], [], [], []
        self.finished, self.unread = [], []
        self.body, scope = [], []
        for _ in range(random.choice([1, 1, 2, 3])):
            self.body += self.nest(random.choice([1, 1, 2, 2, 3]), scope)
            self.finished = list(self.outputs)

    def chance(self, probability):
        return self.random.random() < probability

    def new(self, family, prefix, dtype, shape):
        family.append(Variable(f"{prefix}{next(self.numbers)}", dtype, shape))
        return family[-1]

    def loop(self, loops, size=None):
        choose = self.random.choice
        name, least = f"i{next(self.numbers)}", 0
        if size is None:
            size = choose(["n", "n", "n", "m", "m", choose([1, 2, 3, 4, 8]), choose([37, 64, 300])])
            if self.chance(self.oddity):
                least = choose([c for c in (-2, 1, 2, 5) if isinstance(size, str) or c < size])
            if loops and self.chance(self.oddity / 2):
                # loopy cannot nest two domains that depend on the same loop.
                outer = choose(loops[-1:] if any(k.is_triangular for k in loops) else loops)
                start, stop = choose(
                    [
                        (str(outer.least), outer.name),
                        (str(outer.least), f"{outer.name} + 1"),
                        (outer.name, str(outer.size)),
                    ]
                )
                return Loop(name, start, stop, outer.least, outer.size)
        self.loops.append(Loop(name, str(least), str(size), least, size))
        return self.loops[-1]

    def index(self, loop, plain=False):
        """An index that differs in each iteration of a loop, and the length that it needs."""
        lift = max(-loop.least, 0)
        form = "plain"
        if not plain and self.chance(self.oddity):
            form = self.random.choice(["shifted", "shifted", "strided", "reversed"])
        if form == "reversed":
            return f"{loop.size} - 1 - {loop.name}", length_of(loop.size, 1, lift)
        stride = self.random.choice([2, 3]) if form == "strided" else 1
        shift = stride * lift + (0 if form == "plain" else self.random.choice([1, 1, 2, 7]))
        text = loop.name if stride == 1 else f"{stride}*{loop.name}"
        return plus(text, shift), length_of(loop.size, stride, shift)

    def any_index(self, loops):
        """An index that several iterations may share."""
        if not loops or self.chance(0.2):
            constant = self.random.randrange(3)
            return str(constant), length_of(constant + 1)
        text, length = self.index(self.random.choice(loops))
        if self.chance(0.15):
            return f"({text}) // 2", length
        if self.chance(0.25):
            other, more = self.index(self.random.choice(loops))
            return f"{text} + {other}", length + more
        return text, length

    def indices(self, loops):
        if self.chance(self.oddity):
            loops = self.random.sample(loops, len(loops))
        return [self.index(loop) for loop in loops] or [("0", length_of(1))]

    def entry(self, array, indices):
        """An array's entry, after growing the array to hold it."""
        array.shape = [old | new for old, (_, new) in zip(array.shape, indices, strict=True)]
        return f"{array.name}[{', '.join(text for text, _ in indices)}]"

    def some_entry(self, array, loops):
        rank = len(array.shape)
        if rank <= len(loops) and self.chance(0.7):
            return self.entry(array, self.indices(loops[-rank:]))
        return self.entry(array, [self.any_index(loops) for _ in range(rank)])

    def readable(self, variables, dtype):
        return [v for v in variables if is_integer(v.dtype) or not is_integer(dtype)]

    def input(self, loops, dtype):
        used = [loop for loop in loops if self.chance(0.75)][-3:] or loops[-1:]
        indices = self.indices(used)
        if self.chance(self.oddity / 2):
            indices[-1] = self.any_index(loops)
        fits = [a for a in self.readable(self.inputs, dtype) if len(a.shape) == len(indices)]
        if fits and self.chance(0.5):
            return self.entry(self.random.choice(fits), indices)
        dtype = self.random.choice([d for d in self.palette if is_integer(d) >= is_integer(dtype)])
        return self.entry(self.new(self.inputs, "a", dtype, [Counter()] * len(indices)), indices)

    def private(self, variable, loops):
        if not variable.shape:
            return variable.name
        length = variable.shape[0][1]
        fits = [loop.name for loop in loops if loop.least >= 0 and loop.size in range(length + 1)]
        return f"{variable.name}[{fits[-1] if fits else self.random.randrange(length)}]"

    def operand(self, loops, scope, dtype):
        privates = self.readable(scope, dtype)
        if unread := [v for v in privates if v in self.unread]:
            self.unread.remove(unread[-1])
            return self.private(unread[-1], loops)
        if privates and self.chance(0.3):
            return self.private(self.random.choice(privates), loops)
        written = self.outputs if self.chance(self.hazard) else self.finished
        if (written := self.readable(written, dtype)) and self.chance(0.5):
            return self.some_entry(self.random.choice(written), loops)
        if loops and self.chance(self.oddity / 4):
            return f"({self.random.choice(loops).name} + 3)"
        return self.input(loops, dtype)

    def condition(self, loops):
        if not loops or self.chance(0.5):
            return f"{self.input(loops, self.palette[-1])} > 1"
        first, second = self.random.choice(loops).name, self.random.choice(loops).name
        choices = [f"{first} > 1", f"({first} + 2) % 3 == 0", f"{first} != 2 and {second} < 30"]
        return self.random.choice(choices + [f"{first} != {second}"] * 2 * (first != second))

    def value(self, loops, scope, dtype, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.operand(loops, scope, dtype)
        first = self.value(loops, scope, dtype, depth - 1)
        if self.chance(0.4):
            # One factor is an input, or a recurrence would double its error at each step.
            return f"{first}*{self.input(loops, dtype)}"
        second = self.value(loops, scope, dtype, depth - 1)
        if self.chance(self.oddity / 2):
            return f"({first} if {self.condition(loops)} else {second})"
        if is_integer(dtype):
            return f"(({first} + {second}) % 11)" if self.chance(0.3) else f"({first} + {second})"
        return f"sqrt(0.5*{first} + {second})" if self.chance(0.2) else f"0.5*({first} + {second})"

    def output(self, loops):
        """An entry to write, and its array."""
        if self.outputs and self.chance(self.hazard):
            array = self.random.choice(self.outputs)
            return self.some_entry(array, loops), array
        indices = self.indices(loops)
        if self.chance(self.hazard / 2):
            indices[self.random.randrange(len(indices))] = self.any_index(loops)
        dtype = self.random.choice(self.palette)
        array = self.new(self.outputs, "out", dtype, [Counter()] * len(indices))
        return self.entry(array, indices), array

    def guard(self, loops):
        return self.condition(loops) if self.chance(self.oddity / 2) else None

    def store(self, loops, scope):
        """A plain store, an update in place, or a recurrence."""
        target, array = self.output(loops)
        value = self.value(loops, scope, array.dtype)
        if self.chance(2 * self.hazard):
            old = self.some_entry(array, loops)
            value = (
                f"({old} + {value}) % 101" if is_integer(array.dtype) else f"0.75*{old} + {value}"
            )
        elif self.chance(0.2):
            value = f"{target} + {value}"
        return [Assignment(target, value, self.guard(loops))]

    def define(self, scope, dtype, shape=()):
        variable = self.new(self.privates, "t", dtype, list(shape))
        scope.append(variable)
        self.unread.append(variable)
        return variable

    def set_private(self, loops, scope):
        dtype = self.random.choice(self.palette)
        if self.chance(0.6):
            value = self.value(loops, scope, dtype)
            return [Assignment(self.define(scope, dtype).name, value)]
        loop = self.loop(loops, self.random.choice([2, 3, 4, 8]))
        value = self.value([*loops, loop], scope, dtype)
        array = self.define(scope, dtype, [length_of(loop.size)])
        loop.body = [Assignment(f"{array.name}[{loop.name}]", value)]
        return [loop]

    def change_private(self, loops, scope):
        """A private that was set further out is then carried from one iteration to the next."""
        variable = self.random.choice(scope)
        value = self.value(loops, scope, variable.dtype, 1)
        if self.chance(0.7):
            value = f"{self.private(variable, loops)} + {value}"
        self.unread.append(variable)
        return [Assignment(self.private(variable, loops), value, self.guard(loops))]

    def term(self, operation, loops, scope, dtype):
        term = self.value(loops, scope, dtype, 1)
        if operation != "product":
            return term
        return f"(1 + ({term}) % 7 // 6)" if is_integer(dtype) else f"(1 + 0.001*{term})"

    def combine(self, operation, target, term, dtype):
        if operation in ("sum", "product"):
            return f"{target} {'+' if operation == 'sum' else '*'} {term}"
        if self.chance(0.2) or "int64" in self.palette:
            return f"({term} if {term} {'<' if operation == 'min' else '>'} {target} else {target})"
        return self.extreme(operation, target, term, dtype)

    def extreme(self, operation, first, second, dtype):
        # loopy leaves the operands of `minimum` as they are, which OpenCL refuses if they differ.
        if is_integer(dtype) or (len(self.palette) == 1 and self.chance(0.5)):
            return f"{operation}imum({first}, {second})"
        return f"f{operation}({first}, {second})"

    def operation(self):
        return self.random.choice(["sum", "sum", "sum", "min", "max", "product"])

    def reduce(self, loops, scope, depth):
        """A reduction over `depth` new loops, by loopy's own or by hand."""
        operation, inner, before = self.operation(), [], list(scope)
        arrays = [v.shape[0][1] for v in scope if v.shape]
        for _ in range(depth):
            size = arrays[-1] if arrays and self.chance(0.4) else None
            inner.append(self.loop(loops + inner, size))
        if self.chance(0.5):
            target, variable = self.output(loops)
        else:
            variable = self.new(self.privates, "t", self.random.choice(self.palette), [])
            target = variable.name
        dtype = variable.dtype
        term = self.term(operation, loops + inner, before, dtype)
        if target == variable.name:
            scope.append(variable)
            self.unread.append(variable)
        is_extreme = operation in ("min", "max")
        if self.chance(0.5) and not (is_extreme and "int64" in self.palette):
            value, limit = "{}", "900" if is_integer(dtype) else "900.0"
            if operation == "max":
                # Negative terms show up a maximum that starts from zero.
                term, value = (
                    f"-1 - {term}",
                    f"-1 - {self.extreme('max', '-' + limit, value, dtype)}",
                )
            elif operation == "min":
                # An empty one would be infinite.
                value = self.extreme("min", limit, value, dtype)
            return [Assignment(target, value, None, (operation, inner, term))]
        update = self.combine(operation, target, term, dtype)
        body = [Assignment(target, update, self.guard(loops + inner))]
        if len(loops + inner) <= 3 and self.chance(self.hazard):
            running, array = self.output(loops + inner)
            if self.readable([variable], array.dtype):
                body.append(Assignment(running, target))
        for loop in reversed(inner):
            loop.body, body = body, [loop]
        return [Assignment(target, {"min": "900", "product": "1"}.get(operation, "0")), *body]

    def accumulate(self, loops, scope):
        """A reduction by hand over some of the loops around, into what an array holds already."""
        operation, dtype = self.operation(), self.random.choice(self.palette)
        term = self.term(operation, loops, scope, dtype)
        indices = self.indices(self.random.sample(loops, self.random.randrange(len(loops))))
        target = self.entry(
            self.new(self.outputs, "out", dtype, [Counter()] * len(indices)), indices
        )
        return [Assignment(target, self.combine(operation, target, term, dtype), self.guard(loops))]

    def statements(self, loops, scope, depth):
        """A loop's body, with `depth` more levels of loops inside."""
        scope, body = list(scope), []
        while self.chance(0.3):
            body += self.set_private(loops, scope)
        if scope and self.chance(2 * self.hazard):
            body += self.change_private(loops, scope)
        if depth:
            body += self.nest(depth, scope, loops)
        elif self.chance(0.15):
            body += self.accumulate(loops, scope)
        else:
            body += self.store(loops, scope)
        if self.chance(self.oddity / 2):
            body += self.store(loops, scope)
        return body

    def nest(self, depth, scope, loops=()):
        loops, body = list(loops), []
        if not loops and self.chance(0.1 + self.hazard):
            body += self.set_private(loops, scope)
        if depth <= 2 and self.chance(0.4 if loops else 0.2):
            body += self.reduce(loops, scope, depth)
        else:
            loop = self.loop(loops)
            loop.body = self.statements([*loops, loop], scope, depth - 1)
            body.append(loop)
        if any(variable in self.unread for variable in scope) and (loops or self.chance(0.7)):
            body += self.store(loops, scope)
        return body


def python_lines(body):
    for node in body:
        if isinstance(node, Loop):
            yield f"for {node.name} in range({node.start}, {node.stop}):"
            yield from (f"    {line}" for line in python_lines(node.body))
            continue
        value = node.value
        if node.reduction:
            operation, loops, term = node.reduction
            ranges = " ".join(f"for {k.name} in range({k.start}, {k.stop})" for k in loops)
            value = value.format(f"{operation}({term} {ranges})")
        yield (f"if {node.condition}: " if node.condition else "") + f"{node.target} = {value}"


class LoopyWriter:
    """Each instruction depends on the one before it, which fixes their order in every loop."""

    def __init__(self, body, joined):
        #: Whether a nest's loops share a domain. If one of them is empty, then so are all.
        self.joined = joined
        self.domains, self.lines, self.paths, self.count = [], [], [], 0
        self.write(body, [], None)

    def declare(self, loops, domain, is_alone=False):
        """Add loops to the domain of the loop around them, or to a new one. Return that."""
        shares = not any(loop.is_triangular for loop in loops) if self.joined else is_alone
        if domain is None or not shares:
            domain = []
            self.domains.append(domain)
        domain.extend(loops)
        return domain

    def write(self, body, path, domain):
        indent = "    " * len(path)
        for node in body:
            if isinstance(node, Loop):
                self.lines.append(f"{indent}for {node.name}")
                self.write(
                    node.body, [*path, node.name], self.declare([node], domain, len(body) == 1)
                )
                self.lines.append(f"{indent}end")
                continue
            value = node.value
            if node.reduction:
                operation, loops, term = node.reduction
                self.declare(loops, domain)
                names = ", ".join(loop.name for loop in loops)
                value = value.format(f"{operation}(({names}), {term})")
            after = f"s{self.count - 1}" if self.count else ""
            line = f"{node.target} = {value}  {{id=s{self.count}, dep=*{after}}}"
            lines = [f"if {node.condition}", f"    {line}", "end"] if node.condition else [line]
            self.lines += [indent + line for line in lines]
            self.count += 1
            if len(path) > 1 and path not in self.paths:
                self.paths.append(path)

    def sets(self):
        for loops in self.domains:
            bounds = " and ".join(f"{k.start} <= {k.name} < {k.stop}" for k in loops)
            yield f"{{[{', '.join(loop.name for loop in loops)}]: {bounds}}}"


class Nests:
    """One seed's kernel, with arguments at an ordinary and at the smallest sizes."""

    def __init__(self, seed):
        self.seed, random = seed, Random(seed)
        while True:
            self.drawn = Generator(random)
            self.writer = LoopyWriter(self.drawn.body, joined=random.random() < 0.5)
            self.priorities = self.writer.paths if self.drawn.hazard or seed % 2 else []
            try:
                self.runs = [self.ordinary_run(random), self.interpret(self.least_sizes(random))]
            except (OverflowError, FloatingPointError):
                continue
            if self.drawn.outputs:
                break

    def ordinary_run(self, random):
        for choices in ([263, 1031, 4099], [67, 131, 263], [19, 37, 67]):
            sizes = {"n": random.choice(choices), "m": random.choice([7, 33, *choices])}
            try:
                return self.interpret(sizes)
            except OverflowError:
                continue
        return self.interpret({"n": 13, "m": 7})

    def least_sizes(self, random):
        if not self.writer.joined:
            return dict(zip("nm", random.choice([(0, 0), (0, 7), (7, 0), (1, 1)]), strict=True))
        starts = {size: [k.least for k in self.drawn.loops if k.size == size] for size in "nm"}
        return {size: max([0, *starts[size]]) + 1 for size in "nm"}

    def interpret(self, sizes):
        """The arguments before and after Python has run the nests."""
        random, before, iterations = np.random.default_rng(self.seed), dict(sizes), 0
        for array in self.drawn.inputs + self.drawn.outputs:
            shape = [eval(length, dict(sizes)) for length in array.lengths]
            if math.prod(shape) > MOST_ENTRIES:
                raise OverflowError
            low, high = (1, 5) if is_integer(array.dtype) else (0.5, 1.5)
            before[array.name] = random.uniform(low, high, shape).astype(array.dtype)

        def counted_range(start, stop):
            nonlocal iterations
            iterations += max(stop - start, 0)
            if iterations > MOST_ITERATIONS:
                raise OverflowError
            return range(start, stop)

        after = {
            name: np.copy(value) if np.ndim(value) else value for name, value in before.items()
        }
        names = {v.name: np.zeros(v.shape[0][1], v.dtype) for v in self.drawn.privates if v.shape}
        names |= {
            "range": counted_range,
            "sqrt": np.sqrt,
            **dict.fromkeys(["minimum", "fmin"], min),
            **dict.fromkeys(["maximum", "fmax"], max),
            # Unlike Python's integers, NumPy's raise when they overflow.
            "product": lambda terms: math.prod(terms, start=np.int32(1)),
            "min": lambda terms: min(terms, default=math.inf),
            "max": lambda terms: max(terms, default=-math.inf),
        }
        with np.errstate(all="raise"):
            exec("\n".join(python_lines(self.drawn.body)), names | after)
        if any(np.max(value, initial=0) > 1e9 for value in after.values()):
            raise OverflowError
        return before, after

    def program(self):
        drawn = self.drawn
        declared = [lp.ValueArg("n, m", np.int32)]
        for array in drawn.inputs + drawn.outputs:
            shape = ", ".join(array.lengths)
            declared.append(lp.GlobalArg(array.name, array.dtype, shape=shape, is_input=True))
        for private in drawn.privates:
            shape = tuple(axis[1] for axis in private.shape)
            declared.append(
                lp.TemporaryVariable(private.name, np.dtype(private.dtype), shape=shape)
            )
        sizes = {loop.size for loop in drawn.loops if isinstance(loop.size, str)}
        program = lp.make_kernel(
            list(self.writer.sets()) or "{:}",
            "\n".join(self.writer.lines),
            declared,
            assumptions=" and ".join(f"{size} >= 0" for size in sorted(sizes)),
            lang_version=(2018, 2),
        )
        for path in self.priorities:
            program = lp.prioritize_loops(program, path)
        return program

    def compare(self, program, queue):
        executor = program.executor(queue.context)
        tolerance = 2e-4 if "float32" in self.drawn.palette else 1e-11
        for before, after in self.runs:
            arrays = {k: cla.to_device(queue, v) for k, v in before.items() if np.ndim(v)}
            executor(queue, **before | arrays)
            for name, array in arrays.items():
                np.testing.assert_allclose(
                    array.get(),
                    after[name],
                    rtol=0 if array.dtype.kind == "i" else tolerance,
                    err_msg=f"in {name}, at n={before['n']} and m={before['m']}",
                )

    def __str__(self):
        variables = self.drawn.inputs + self.drawn.outputs + self.drawn.privates
        lines = [f"{v.name}: {v.dtype}[{', '.join(v.lengths)}]" for v in variables]
        lines += [*self.writer.sets(), *self.writer.lines, f"priorities: {self.priorities}"]
        return "\n".join(lines)


def check_seed(seed, queue, kinds=("cpu", "gpu")):
    """Raise, with the kernel, unless each kind agrees with Python. A kind may be "untouched"."""
    nests = Nests(seed)
    program = nests.program()
    for kind in kinds:
        try:
            tuned = program if kind == "untouched" else transforms.optimize(program, kind)
            assert list(tuned.default_entrypoint.arg_dict) == list(
                program.default_entrypoint.arg_dict
            )
            nests.compare(tuned, queue)
        except Exception as error:
            message = f"seed {seed}, {kind}: {type(error).__name__}: {error}\n\n{nests}"
            raise AssertionError(message) from error


def failing_seeds(seeds, queue, kinds=("cpu", "gpu")):
    """Check each seed, print the failures, and return their seeds."""
    failed = []
    for seed in seeds:
        # If a kernel ends the process, this tells which.
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
        try:
            check_seed(seed, queue, kinds)
        except AssertionError as error:
            print(error, end="\n\n", flush=True)
            failed.append(seed)
    return failed


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, last, *kinds = sys.argv[1:]
    context = cl.create_some_context(interactive=False)
    seeds = range(int(first), int(last) + 1)
    failed = failing_seeds(seeds, cl.CommandQueue(context), kinds or ("cpu", "gpu"))
    print(f"{len(failed)} of {len(seeds)} seeds failed: {failed}")
    sys.exit(bool(failed))
