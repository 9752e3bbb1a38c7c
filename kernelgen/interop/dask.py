"""Run tasks on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from kernelgen.errors import DeviceError, InputError
from kernelgen.runtime import optional

#: A `dask.distributed.Client`. Dask is optional, so it cannot be named.
Client: TypeAlias = Any
Result = TypeVar("Result")

#: More tasks than workers, so that a slow or lost worker holds up little.
_TASKS_PER_WORKER = 8


def distributed() -> ModuleType:
    try:
        module: ModuleType = optional.load("distributed", "Client")
    except ImportError as error:
        raise DeviceError(
            f"a cluster needs Dask ({error}): pip install 'dask[distributed]'"
        ) from error
    return module


def count_tasks(client: Client) -> int:
    """Check the client, and return how many tasks keep its workers busy."""
    if not isinstance(client, distributed().Client) or client.asynchronous:
        raise InputError(f"client must be a synchronous dask.distributed.Client, not {client!r}")
    if not (workers := len(client.nthreads())):
        raise DeviceError("the cluster has no workers; start some, or call client.wait_for_workers")
    return _TASKS_PER_WORKER * workers


def each_result(
    client: Client, function: Callable[..., Result], pieces: Sequence[object], shared: object
) -> Iterator[tuple[int, Result]]:
    """Yield each piece's number with `function(piece, shared)`, as they finish."""
    # In a list, or Dask would take a mapping apart. A worker that joins later asks its peers.
    (everywhere,) = client.scatter([shared], broadcast=True, hash=False)
    numbers = {
        client.submit(_Task(function, piece), everywhere, pure=False): k
        for k, piece in enumerate(pieces)
    }
    try:
        for future in distributed().as_completed(numbers, loop=client.loop):
            yield numbers.pop(future), future.result()
    finally:
        client.cancel([*numbers, everywhere])


class _Task:
    """Keeps Dask from searching a piece's fields for futures, and from rebuilding them."""

    def __init__(self, function: Callable[..., object], piece: object) -> None:
        self.function, self.piece = function, piece

    def __call__(self, shared: object) -> object:
        return self.function(self.piece, shared)
