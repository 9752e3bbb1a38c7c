"""Optional packages. A user's folder or script of the same name does not pass for one."""

import importlib
from types import ModuleType


def load(name: str, attribute: str) -> ModuleType:
    """Import the module, which is known by an attribute, or raise ImportError with the cause."""
    try:
        module = importlib.import_module(name)
    except ImportError:
        raise
    except Exception as error:  # A missing shared library, or a namesake's own failure.
        raise ImportError(f"importing {name} failed: {error}") from error
    if not hasattr(module, attribute):
        place = getattr(module, "__file__", None) or ", ".join(getattr(module, "__path__", ()))
        raise ImportError(f"{place} is named {name}, but is not that package")
    return module
