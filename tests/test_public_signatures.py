"""A program written against a release keeps working. Run this file to pin a new release."""

import argparse
import importlib
import inspect
import json
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released_signatures.json")
MODULES = ["kernelgen", *(f"kernelgen.{name}" for name in ("bloch", "linalg", "transforms"))]
COMMANDS = ["bloch", "devices", "fractal", "show", "sum", "tune", "zoom"]
REQUIRED = "required"


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        [p.name, p.kind.name, REQUIRED if p.default is p.empty else repr(p.default)]
        for p in found
        if p.name != "self"
    ]


def flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"kernelgen.cli.commands.{command}").add_arguments(parser)
    return [
        [flag, "KEYWORD_ONLY", REQUIRED if action.required else repr(action.default)]
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    ]


def signatures():
    found = {f"kernelgen {command}": flags(command) for command in COMMANDS}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(value)
            if inspect.isclass(value) and not issubclass(value, Exception | tuple):
                for member in dir(value):
                    if member in ("__call__", "__len__", "__getitem__") or member[0] != "_":
                        found[f"{path}.{member}"] = parameters(getattr(value, member))
    return found


def breaks(old, new):
    """The ways in which a call that fitted the old parameters could fail with the new."""
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            if kind not in [each[1] for each in new]:
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        elif kind != "KEYWORD_ONLY" and by_name[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default not in (REQUIRED, by_name[name][2]):
            yield f"{name} has a new default"
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and default == REQUIRED and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def test_every_released_signature_still_holds():
    today, released = signatures(), json.loads(RELEASED.read_text())
    assert released.keys() <= today.keys()
    found = {name: list(breaks(old, today[name])) for name, old in released.items()}
    assert {name: faults for name, faults in found.items() if faults} == {}


@pytest.mark.parametrize(
    "changed",
    [
        lambda a, *, c=2: 0,
        lambda b, a=1, *, c=2: 0,
        lambda a, b=1, *, c=3: 0,
        lambda a, *, b=1, c=2: 0,
        lambda a, b=1, *, c=2, d: 0,
    ],
)
def test_a_break_is_seen(changed):
    old = parameters(lambda a, b=1, *, c=2: 0)
    assert list(breaks(old, parameters(changed)))
    assert not list(breaks(old, parameters(lambda a, b=1, d=0, *, c=2: 0)))


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in signatures().items())
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
