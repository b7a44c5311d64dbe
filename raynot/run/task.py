"""From what a user passed to a checked task. Every mistake in it is found here."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from raynot.config.dotted import Settings
from raynot.config.job import Job
from raynot.config.resolve import resolve
from raynot.data.dataset import Dataset, prepare
from raynot.data.files import as_table
from raynot.errors import InputError
from raynot.run.build import Networks, Task


def make_task(
    settings: Settings, source: Any = None, target: Any = None, networks: Networks | None = None
) -> Task:
    """`source` and `target` take the place of the data that the settings name, when given."""
    replaces_problem = source is not None and target is not None
    settings = {
        key: value
        for key, value in settings.items()
        if not (replaces_problem and key.startswith("problem."))
    }
    for key, side in (("data.source", source), ("data.target", target)):
        if side is not None:
            settings[key] = side if isinstance(side, str | Path) else None
    if networks is not None:
        settings["networks.form"] = "custom"
    draft = resolve(settings)
    if draft.networks.form == "custom" and networks is None:
        raise InputError("networks.form is custom, so pass raynot.fit(..., networks=...).")
    data = load_data(draft, source, target)
    settings["name"] = settings.get("name") or default_name(draft)
    job = resolve(settings, data.dim, data.rows)
    return Task(job, data, job.cost.build(), networks)


def load_data(job: Job, source: Any, target: Any) -> Dataset:
    settings = job.data
    if job.problem is not None:
        if source is not None or target is not None:
            raise InputError("Give either a built-in problem or a source and a target, not both.")
        generator = np.random.default_rng([settings.seed, 1])
        source = job.problem.source(settings.rows, generator)
        target = job.problem.target(settings.rows, generator)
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
        return as_name(f"{job.data.source.stem}-to-{job.data.target.stem}")
    return job.problem.kind if job.problem else "run"


def as_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).lstrip("-")[:200] or "run"
