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
