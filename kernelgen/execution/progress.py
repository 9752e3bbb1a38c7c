"""The bar that a long call shows on a terminal."""

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

from tqdm import tqdm

from kernelgen.errors import InputError

#: A call's `progress=`: False for no bar, or a function to call with the share that is done.
ProgressOption: TypeAlias = bool | Callable[[float], object] | None

#: The seconds before a bar appears.
_PATIENCE = 2.0


class ProgressBar:
    def __init__(self, option: ProgressOption) -> None:
        if not (option is None or type(option) is bool or callable(option)):
            raise InputError(f"progress must be True, False or a function, not {option!r}")
        self._option, self._start, self._done = option, time.monotonic(), 0.0
        self._bar: tqdm | None = None

    def show(self, done: float) -> None:
        self._done = done = max(done, self._done)
        if callable(self._option):
            self._option(done)
        elif self._bar:
            self._bar.update(done - self._bar.n)
        elif self._option is not False and time.monotonic() - self._start >= _PATIENCE:
            layout = "kernelgen {percentage:3.0f}% {bar} {remaining} left"
            # With disable=None, tqdm draws only on a terminal.
            self._bar = tqdm(
                total=1, initial=done, bar_format=layout, leave=False, disable=None, file=sys.stderr
            )

    def show_first_half(self, done: float) -> None:
        """For a stage that is mostly too short to count."""
        if time.monotonic() - self._start >= _PATIENCE:
            self.show(done / 2 if callable(self._option) else done)

    def rest(self) -> ProgressOption:
        """The option for the work after that stage. On a terminal, it gets a bar of its own."""
        option, start = self._option, self._done
        if callable(option) and start:
            return lambda done: option(start + (1 - start) * done)
        return option

    def close(self) -> None:
        if self._bar:
            self._bar.close()
