"""Spreads the network's share of `raynot apply` over a cluster, with Ray Data.

This process still reads and writes, so every format works, and no node needs to see the files.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import ray
import ray.data

from raynot.run.apply import Moved, move_here
from raynot.run.model import Model, Parcel, Request

PARCELS_AT_A_TIME = 24


def move_on_cluster(model: Model, parcels: Iterable[Parcel], request: Request) -> Moved:
    context = ray.data.DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    shared, parcels = ray.put(model), iter(parcels)
    while window := list(itertools.islice(parcels, PARCELS_AT_A_TIME)):
        if len(window) == 1:
            yield from move_here(model, window, request)
            continue
        work = [(parcel.first_row, ray.put(parcel.values)) for parcel in window]
        with ray.data.DataContext.current(context):
            numbers: Any = ray.data.range(len(window), override_num_blocks=len(window))
            moved = numbers.map_batches(move, batch_size=1, fn_args=(shared, work, request))
        rows = np.concatenate([batch["moved"] for batch in moved.iter_batches(batch_size=None)])
        ends = np.cumsum([len(parcel.values) for parcel in window])
        yield from zip(window, np.split(rows, ends[:-1]), strict=True)


def move(batch: Any, shared: Any, work: list[tuple[int, Any]], request: Request) -> Any:
    first_row, values = work[batch["id"][0]]
    model: Any = ray.get(shared)
    return {"moved": model.move(first_row, ray.get(values), request)}
