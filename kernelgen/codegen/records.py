"""Tuning records: the schedule that won for a formula, precision, size class, device and driver.

Each is one JSON file. A later version of the format must still read version 1.
"""

import dataclasses
import json
import os
from pathlib import Path

import platformdirs

from kernelgen.errors import InputError, warn_caller
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime.caches import disk
from kernelgen.transforms import Schedule
from kernelgen.transforms.tuning.defaults import SizeClass

VERSION = 1


def directory() -> Path:
    """Not among the user's caches by default, since a record cannot be made again for free."""
    moved = os.environ.get("KERNELGEN_CACHE_DIR")
    return (disk.directory() if moved else platformdirs.user_data_path("kernelgen")) / "tuning"


def _subject(spec: KernelSpec, size: SizeClass, hardware: str) -> dict[str, str]:
    size_class = f"parts={size.parts} plentiful={size.plentiful}"
    return {"kernel": str(spec.tuning_key()), "size_class": size_class, "hardware": hardware}


def _path(subject: dict[str, str]) -> Path:
    return directory() / f"{disk.digest(*subject.values())}.json"


def load(spec: KernelSpec, size: SizeClass, hardware: str) -> Schedule | None:
    subject = _subject(spec, size, hardware)
    path = _path(subject)
    try:
        record = json.loads(path.read_bytes())
        if record["version"] != VERSION or any(record[k] != v for k, v in subject.items()):
            raise ValueError("it is of another version, or for another kernel")
        return Schedule(**record["schedule"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        warn_caller(f"the tuning record {path} is not used: {error}")
        return None


def store(spec: KernelSpec, size: SizeClass, hardware: str, schedule: Schedule) -> None:
    subject = _subject(spec, size, hardware)
    record = {"version": VERSION, **subject, "schedule": dataclasses.asdict(schedule)}
    try:
        disk.write_whole(_path(subject), json.dumps(record, indent=1) + "\n")
    except OSError as error:
        raise InputError(
            f"cannot store the tuning record in {directory()}: {error}. Set KERNELGEN_CACHE_DIR to "
            f"a folder that can be written, or pass schedule={schedule}"
        ) from error
