"""From what a user passed to a checked task. Every mistake in it is found here."""

import re
from contextlib import ExitStack
from typing import Any

import numpy as np
from torch import Tensor

from raynot.config.dotted import Settings
from raynot.config.job import Job
from raynot.config.resolve import resolve
from raynot.core.costs import Cost, EntropicCost, GroundCost
from raynot.data.dataset import Dataset, tensor
from raynot.data.files import is_path, open_data
from raynot.data.prepare import prepare
from raynot.data.table import listing
from raynot.errors import InputError
from raynot.run.build import Task
from raynot.run.networks import Networks
from raynot.storage import locate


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
            settings[key] = side if is_path(side) else None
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
    job = resolve(settings, data.shape, data.rows)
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
    x = data.scaling.restore_source(tensor(data.source.validation[:4]))
    y = data.scaling.restore_target(tensor(data.target.validation[:4])).requires_grad_()
    values = cost.ground(x, y)
    if not (isinstance(values, Tensor) and values.shape == (len(x),) and values.requires_grad):
        raise InputError(
            "A ground cost takes tensors x [N, *S] and y [N, *S] to a tensor [N] of the costs of "
            "their rows, and torch must be able to differentiate it in y."
        )


def load_data(job: Job, source: Any, target: Any) -> Dataset:
    settings = job.data
    if job.problem is not None:
        if source is not None or target is not None:
            raise InputError("Give either a built-in problem or a source and a target, not both.")
        generator = np.random.default_rng([settings.seed, 1])
        source, target = job.problem.draw(settings.rows, generator)
    source = settings.source or source
    target = settings.target or target
    if target is None and settings.split_by:
        target = source
    sides = []
    with ExitStack() as stack:
        for role, given in (("source", source), ("target", target)):
            if given is None:
                raise InputError(
                    f"There is no {role}. Give --{role} PATH, data.{role} or problem.kind."
                )
            drawn = given(settings.rows) if callable(given) else given
            sides.append(open_data(stack, drawn, f"the {role}", settings.matrix))
        return prepare(sides[0], sides[1], settings)


def default_name(job: Job) -> str:
    files = [locate(file).stem for file in (job.data.source, job.data.target) if file]
    return as_name("-to-".join(files) or (job.problem.kind if job.problem else "run"))


def as_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).lstrip("-")[:200] or "run"
