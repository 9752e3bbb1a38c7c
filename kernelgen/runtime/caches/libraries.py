"""Import loopy and pyopencl so that a read-only, full or damaged cache folder only costs time.

Both open SQLite files through pytools as they are imported, and raise if anything is wrong.
"""

import contextlib
import importlib
import os
import sqlite3
from typing import Any

from pytools import persistent_dict

_Strict: Any = persistent_dict.WriteOncePersistentDict


class ForgivingDict(_Strict):
    """Lives in memory if its file cannot be opened, and forgets what it cannot read or write."""

    _in_memory = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        try:
            super().__init__(*arguments, **options)
        except (OSError, sqlite3.Error):
            self._in_memory = True
            super().__init__(*arguments, **options)

    def _make_container_dir(self) -> None:
        if self._in_memory:
            self.filename = ":memory:"
        else:
            super()._make_container_dir()

    def fetch(self, key: Any) -> Any:
        try:
            return super().fetch(key)
        except KeyError:
            raise
        except Exception as error:  # SQLite's, or any at all from unpickling a damaged entry.
            raise persistent_dict.NoSuchEntryError(key) from error

    def store(self, *arguments: Any, **options: Any) -> None:
        with contextlib.suppress(sqlite3.Error):
            super().store(*arguments, **options)


def _import_with_forgiving_caches() -> None:
    vars(persistent_dict)["WriteOncePersistentDict"] = ForgivingDict
    try:
        names = "pyopencl.invoker", "pyopencl.scan", "loopy", "loopy.target.execution"
        modules = [*map(importlib.import_module, names)]
    finally:
        vars(persistent_dict)["WriteOncePersistentDict"] = _Strict
    # The caller may have imported them already.
    members = [member for module in modules for member in vars(module).values()]
    for member in (*members, *importlib.import_module("loopy.tools").caches):
        if type(member) is _Strict:
            member.__class__ = ForgivingDict
    # pyopencl goes on without its cache of programs only if this variable is there and empty.
    os.environ.setdefault("PYOPENCL_CACHE_FAILURE_FATAL", "")


_import_with_forgiving_caches()
