"""The errors that kernelgen raises."""


class KernelgenError(Exception):
    """The base of every error that kernelgen raises."""


class FormulaError(KernelgenError, ValueError):
    """A formula is malformed, too large, or uses something that has no generated form."""


class InputError(KernelgenError, ValueError):
    """An array, parameter, option or file is not what the call needs."""


class DeviceError(KernelgenError):
    """No device fits the request, or a device failed to build or run a kernel."""


class VerificationError(KernelgenError):
    """A tuned kernel disagrees with its reference."""


class MissingParameterError(InputError):
    """A call gives no value for some names. The command has its own words for the cure."""

    def __init__(self, names: list[str], hints: list[str]) -> None:
        super().__init__(names, hints)
        self.names, self.hints = names, hints

    def with_cure(self, cure: str) -> str:
        return ". ".join([f"no value for {', '.join(self.names)}; {cure}", *self.hints])

    def __str__(self) -> str:
        return self.with_cure(f"pass it by keyword, or in parameters={{{self.names[0]!r}: ...}}")
