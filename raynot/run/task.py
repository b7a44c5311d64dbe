"""From what a user passed to a checked task. Every mistake in it is found here."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from raynot.config.dotted import Settings
from raynot.config.job import Job
from raynot.config.resolve import resolve
from raynot.core.costs import Cost, EntropicCost, GroundCost
from raynot.data.dataset import Dataset, prepare, tensor
from raynot.data.files import as_table
from raynot.data.table import listing
from raynot.errors import InputError
from raynot.run.build import Networks, Task
from raynot.storage import Remote, locate


def make_task(
    settings: Settings,
    source: Any = None,
    target: Any = None,
    networks: Networks | None = None,
    cost: GroundCost | Cost | None = None,
    loaded: dict[object, Dataset] | None = None,
) -> Task:
    """`source` and `target` take the place of the data that the settings name, when given.

    Tasks that are given one `loaded` share their data.
    """
    replaces_problem = source is not None and target is not None
    settings = {
        key: value
        for key, value in settings.items()
        if not (replaces_problem and key.startswith("problem."))
    }
    for key, side in (("data.source", source), ("data.target", target)):
        if side is not None:
            settings[key] = side if isinstance(side, str | Path | Remote) else None
    if networks is not None:
        settings["networks.form"] = "custom"
    if cost is not None:
        settings["cost.ground"] = "custom"
    draft = resolve(settings)
    if draft.networks.form == "custom" and networks is None:
        raise InputError("networks.form is custom, so pass raynot.fit(..., networks=...).")
    loaded = {} if loaded is None else loaded
    if (data := loaded.get((draft.data, draft.problem))) is None:
        data = loaded[draft.data, draft.problem] = load_data(draft, source, target)
    settings["name"] = settings.get("name") or default_name(draft)
    job = resolve(settings, data.dim, data.rows)
    task = Task(job, data, job.cost.build(cost), networks)
    check_cost(task)
    return task


def check_cost(task: Task) -> None:
    """Refuse a cost that cannot work on this data."""
    cost, data, noise = task.cost, task.data, task.job.noise
    if isinstance(cost, EntropicCost):
        if noise.dim != data.dim:
            raise InputError(
                f"The entropic map is invertible in z, so noise.dim must be {data.dim}."
            )
        if constant := (data.target.train == data.target.train[0]).all(0).nonzero()[0].tolist():
            names = [data.columns[i] if data.columns else str(i + 1) for i in constant]
            raise InputError(
                "The entropic cost needs a target with a density, but it is constant in the "
                f"columns {listing(names)}. Leave them out."
            )
    if task.job.cost.ground != "custom":
        return
    if cost.gamma != 0 and (noise.dim == 0 or task.job.solver.draws < 2):
        raise InputError(
            "Your cost weighs the spread of draws: set noise.dim and solver.draws ≥ 2."
        )
    x = data.scaling.restore_source(tensor(data.source.train[:7]))
    y = data.scaling.restore_target(tensor(data.target.train[:7])).requires_grad_()
    values = cost.ground(x, y)
    if not (isinstance(values, Tensor) and values.shape == (len(x),) and values.requires_grad):
        raise InputError(
            "A ground cost takes tensors x [N, D] and y [N, D] to a tensor [N] of the costs of "
            "their rows, and torch must be able to differentiate it in y."
        )


def load_data(job: Job, source: Any, target: Any) -> Dataset:
    settings = job.data
    if job.problem is not None:
        if source is not None or target is not None:
            raise InputError("Give either a built-in problem or a source and a target, not both.")
        generator = np.random.default_rng([settings.seed, 1])
        source, target = job.problem.draw(settings.rows, generator)
    tables = []
    for role, path, given in (
        ("source", settings.source, source),
        ("target", settings.target, target),
    ):
        if path is None and given is None:
            raise InputError(
                f"There is no {role}. Give --{role} PATH, data.{role} or problem.kind."
            )
        side = path or (given(settings.rows) if callable(given) else given)
        tables.append(as_table(side, f"the {role}"))
    return prepare(tables[0], tables[1], settings.columns, settings.held_out, settings.seed)


def default_name(job: Job) -> str:
    if job.data.source and job.data.target:
        return as_name(f"{locate(job.data.source).stem}-to-{locate(job.data.target).stem}")
    return job.problem.kind if job.problem else "run"


def as_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).lstrip("-")[:200] or "run"
