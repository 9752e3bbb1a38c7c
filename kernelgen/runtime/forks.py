"""What a forked child needs: locks that nobody holds, and to know which drivers it has lost."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from kernelgen.errors import DeviceError

LOST_DRIVER = (
    "this process was forked after its parent had opened a device, which drivers do not survive. "
    "Use device='native', or start workers with the 'spawn' method: "
    "multiprocessing.get_context('spawn'), or multiprocessing_context='spawn' for a DataLoader"
)
#: The seconds that a fork waits for another thread to finish what a lock guards.
_PATIENCE = 5

_locks: list[Any] = []
_forking = threading.local()
_started: set[str] = set()
_lost: set[str] = set()


def lock() -> Any:
    """A reentrant lock that is free in a forked child. Take a newer one before an older one."""
    _locks.append(threading.RLock())
    return _locks[-1]


def in_child(forget: Callable[[], object]) -> None:
    """Call this function in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


def is_lost(driver: str) -> bool:
    """Whether the parent of this process had started the driver, so that a use would hang."""
    return driver in _lost


def claim(driver: str) -> None:
    """Call before any use of a driver."""
    if driver in _lost:
        raise DeviceError(LOST_DRIVER)
    _started.add(driver)


def _before() -> None:
    _forking.has_company = threading.active_count() > 1
    _forking.held = [each for each in reversed(_locks) if each.acquire(timeout=_PATIENCE)]


def _in_parent() -> None:
    for each in _forking.held:
        each.release()


def _in_child() -> None:
    _lost.update(_started)
    for each in _locks:
        if each in _forking.held:
            each.release()
        else:
            each._at_fork_reinit()
    if _forking.has_company and sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """Before Python 3.12 each has a lock, which a thread that is now gone may have held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("kernelgen.")]
    for owner in {v for module in modules for v in vars(module).values() if isinstance(v, type)}:
        for member in vars(owner).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
