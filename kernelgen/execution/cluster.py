"""Spread a job's rows over the workers of a Dask cluster, each on its own device."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError, InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.runtime import optional

#: More pieces than workers, so that a slow or lost worker holds up little.
_PIECES_PER_WORKER = 8


def distributed() -> Any:
    try:
        return optional.load("distributed", "Client")
    except ImportError as error:
        raise DeviceError(
            f"a cluster needs Dask ({error}): pip install 'dask[distributed]'"
        ) from error


def run_on_cluster(operator: Any, job: Job, client: Any) -> None:
    """Fill the job's destinations, which are on the host as all its inputs are."""
    dask = distributed()
    if not isinstance(client, dask.Client) or client.asynchronous:
        raise InputError(f"client must be a synchronous dask.distributed.Client, not {client!r}")
    workers = len(client.nthreads())
    if not workers:
        raise DeviceError("the cluster has no workers; start some, or call client.wait_for_workers")
    if not any(array.size for array in job.destinations):
        return

    own = job.rows.inputs if job.rows else ()
    # In a list, or Dask would take the mapping apart. A worker that joins later asks its peers.
    (shared,) = client.scatter(
        [{name: entry for name, entry in job.inputs.items() if name not in own}],
        broadcast=True,
        hash=False,
    )
    job = replace(job, inputs={name: job.inputs[name] for name in own})
    pieces = [job]
    if job.rows:
        total = job.rows.total
        step = -(-total // (_PIECES_PER_WORKER * workers))
        pieces = [job.piece(start, min(start + step, total)) for start in range(0, total, step)]
    places = {
        client.submit(
            _run_piece, _Parcel(operator, replace(piece, destinations=[])), shared, pure=False
        ): piece.destinations
        for piece in pieces
    }
    try:
        for future in dask.as_completed(places, loop=client.loop):
            for place, result in zip(places.pop(future), future.result(), strict=True):
                place[...] = result
    finally:
        client.cancel([*places, shared])


class _Parcel:
    """Keeps Dask from searching a job's fields for futures, and from rebuilding them."""

    def __init__(self, operator: Any, job: Job) -> None:
        self.operator, self.job = operator, job


def _run_piece(parcel: _Parcel, shared: dict[str, Any]) -> list[np.ndarray]:
    operator, job = parcel.operator, parcel.job
    job = replace(
        job, inputs=job.inputs | shared, destinations=[np.empty(*o) for o in operator._wanted(job)]
    )
    results: list[np.ndarray] = operator._launch(
        job, Workspace(CallArrays(), operator._device, job.spec.real_dtype)
    )
    return results
