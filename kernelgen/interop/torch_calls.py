"""Run one of the library's calls under `torch.compile` or a transform of `torch.func`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from kernelgen.errors import InputError
from kernelgen.runtime.tensors import is_transformed, no_gradient, no_tangent, tensors_in


def run(function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]) -> Any:
    if not is_transformed():
        return function(*arguments, **keywords)
    for name in ("out", "client"):
        if keywords.get(name) is not None:
            raise InputError(f"{name}= cannot be used in a transform of torch.func; leave it out")
    stack = torch._C._functorch.get_interpreter_stack()
    if any(layer.key().name == "Functionalize" for layer in stack):
        raise InputError("torch.func.functionalize cannot see into kernelgen; call it outside")
    is_rule = function.__name__ in ("backward", "jvp")
    if is_rule or (function.__name__ in ("__call__", "matrix") and arguments[0]._is_differentiable):
        return function(*arguments, **keywords)
    call = _Call(function, (arguments, keywords), torch.is_grad_enabled())
    results = _WithoutDerivatives.apply(call, *tensors_in(call.arguments))
    return with_tensors(call.result, iter(results))


def with_tensors(values: Any, tensors: Iterator[Any]) -> Any:
    """Nested lists, tuples and dicts, with the next of `tensors` in the place of each tensor."""
    replacements = {id(old): next(tensors) for old in tensors_in(values)}
    return map_tensors(lambda old: replacements[id(old)], values) if replacements else values


def map_tensors(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        return function(values)
    if isinstance(values, dict):
        return {key: map_tensors(function, value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        mapped = [map_tensors(function, value) for value in values]
        return mapped if isinstance(values, list) else tuple(mapped)
    return values


def one_by_one(
    apply: Callable[..., Sequence[Any]], size: int, axes: Sequence[Any], tensors: Sequence[Any]
) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """The rule of `vmap` for a function of tensors: a call for each entry of the batch."""
    if not size:
        raise InputError("vmap over an empty batch cannot call kernelgen; leave the call out")
    pairs = list(zip(tensors, axes, strict=True))
    results = [
        apply(*(tensor if axis is None else tensor.select(axis, k) for tensor, axis in pairs))
        for k in range(size)
    ]
    stacked = tuple(map(torch.stack, zip(*results, strict=True)))
    return stacked, (0,) * len(stacked)


@contextmanager
def in_forward_mode(context: Any) -> Iterator[list[Any]]:
    """Yield what a `Function` saved for its `jvp`, such that an outer `jvp` follows it.

    torch turns forward mode off there, which makes the derivative of a tangent zero.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [forward_ad.unpack_dual(tensor).primal for tensor in context.saved_tensors]


@dataclass
class _Call:
    function: Callable[..., Any]
    arguments: Any
    records_gradients: bool
    result: Any = None


class _WithoutDerivatives(torch.autograd.Function):
    """torch hands a `Function` plain tensors, and tells it what each transform wants."""

    @staticmethod
    def forward(call: _Call, *tensors: Any) -> tuple[Any, ...]:
        arguments, keywords = with_tensors(call.arguments, iter(tensors))
        call.result = call.function(*arguments, **keywords)
        return tuple(tensors_in(call.result))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: Any) -> None:
        if inputs[0].records_gradients and any(context.needs_input_grad):
            raise no_gradient("an argument")

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        raise no_tangent("an argument")

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *tensors: Any) -> Any:
        def apply(*entries: Any) -> Any:
            results = _WithoutDerivatives.apply(call, *entries)
            if not results:
                raise InputError(
                    f"vmap cannot batch {call.function.__qualname__}, which returns no tensor; "
                    "use a loop"
                )
            return results

        return one_by_one(apply, info.batch_size, axes[1:], tensors)
