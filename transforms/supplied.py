"""What the transforms need of the package around them, whose `__init__.py` sets it."""

from collections.abc import Callable

import loopy as lp
import pyopencl as cl

#: Where `verify` runs if it is given no queue.
default_queue: Callable[[], cl.CommandQueue]
#: Gives the calls of a scheduled plain program their definitions from the math library.
define_functions: Callable[[lp.TranslationUnit], lp.TranslationUnit]
