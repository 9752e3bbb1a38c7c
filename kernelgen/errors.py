"""The errors that kernelgen raises, and how it warns."""

import sys
import traceback
import warnings
from itertools import takewhile


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however deep the call is. Torch may wrap it: see `interop.eager`."""
    stack = traceback.walk_stack(sys._getframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    inner = takewhile(lambda name: name.startswith(("kernelgen.", "torch.")), modules)
    warnings.warn(message, category, stacklevel=1 + len(list(inner)))


class KernelgenError(Exception):
    """The base of every error that kernelgen raises.

    >>> import kernelgen as kg
    >>> try:
    ...     kg.laplace(4)
    ... except kg.KernelgenError as error:
    ...     print(error)
    this kernel exists for dim 2 and 3, not 4
    """


class FormulaError(KernelgenError, ValueError):
    """A formula is malformed, too large, or uses something that has no generated form.

    >>> import kernelgen as kg
    >>> kg.Kernel("1/0", 3)
    Traceback (most recent call last):
    kernelgen.errors.FormulaError: the formula divides by zero or is undefined everywhere
    """


class InputError(KernelgenError, ValueError):
    """An array, parameter, option or file is not what the call needs.

    >>> import kernelgen as kg
    >>> kg.matern(3, smoothness=0)
    Traceback (most recent call last):
    kernelgen.errors.InputError: smoothness must be a positive number or a name, not 0
    """


class DeviceError(KernelgenError):
    """No device fits the request, or a device failed to build or run a kernel.

    >>> import kernelgen as kg
    >>> try:
    ...     kg.P2P(kg.Kernel("r", 1), device="cuda:99")([0.0], [1.0])
    ... except kg.DeviceError:
    ...     print("there is no such device")
    there is no such device
    """


class VerificationError(KernelgenError):
    """A tuned kernel disagrees with its reference. An operator's `verify` raises it.

    >>> import kernelgen as kg
    >>> try:
    ...     report = kg.P2P(kg.laplace(3), device="cpu").verify()
    ... except kg.VerificationError as error:
    ...     print("do not trust this device:", error)
    """


class MissingParameterError(InputError):
    """A call gives no value for some names. The command has its own words for the cure.

    Args:
        names: The parameters that have no value.
        hints: Sentences on what the names may have been meant as.
    """

    def __init__(self, names: list[str], hints: list[str]) -> None:
        super().__init__(names, hints)
        self.names, self.hints = names, hints

    def with_cure(self, cure: str) -> str:
        return ". ".join([f"no value for {', '.join(self.names)}; {cure}", *self.hints])

    def __str__(self) -> str:
        return self.with_cure(f"pass it by keyword, or in parameters={{{self.names[0]!r}: ...}}")
