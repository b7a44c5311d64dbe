"""From the settings that a user gave to a whole, checked job."""

import difflib
import os
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from raynot.config.dotted import Settings, flatten, nest
from raynot.config.job import Job, SolverSettings
from raynot.errors import InputError

# Compiling takes up to half a minute and saves a third of each step.
COMPILE_FROM_SECONDS = 180
COMPILE_FROM_STEPS = 20_000


def resolve(settings: Settings, dim: int = 2, rows: int = 1000) -> Job:
    """Fill in defaults for data of `dim` columns and `rows` training rows. None means default.

    Called without a size, it finds mistakes in the settings before any data is read.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    job = validate(tuned_defaults(validate(given), given, dim, rows) | given)
    for conflict in conflicts(job):
        raise InputError(conflict)
    return job


def tuned_defaults(draft: Job, given: Settings, dim: int, rows: int) -> Settings:
    solver, workers = draft.solver, draft.cluster.workers
    direct = suits_expectile(draft) and (
        "solver.inner_steps" not in given or solver.inner_steps == 1
    )
    method = given.get("solver.method", "expectile" if direct else "maximin")
    # Few rows are soon learned by heart: they get fewer, gentler steps and a narrower network.
    plenty = min(1.0, rows / 50_000)
    defaults: Settings = {"solver.method": method, "networks.width": 128 if dim <= 32 else 256}
    if method == "expectile":
        batch_size = 512
        defaults |= {"solver.learning_rate": max(2e-3, round(6e-3 * plenty, 4))}
        defaults |= {"solver.inner_steps": 1, "networks.width": 256 if dim * plenty > 32 else 128}
    else:
        batch_size = 256
    defaults["solver.batch_size"] = workers * max(2, round(batch_size / workers))
    if draft.cost.kind != "strong":
        defaults |= {"cost.gamma": 1.0, "noise.dim": min(max(dim, 4), 256), "solver.ramp": 0.1}
    elif draft.noise.dim == 0:
        defaults["solver.draws"] = 1
    if solver.max_seconds is None:
        defaults["solver.steps"] = max(600, 100 * round(20 * plenty**0.5))
    return defaults | {"solver.compile": is_long(solver) and has_compiler()}


def is_long(solver: SolverSettings) -> bool:
    """Whether every limit that the user set leaves time for compiling to pay."""
    limits = ((solver.steps, COMPILE_FROM_STEPS), (solver.max_seconds, COMPILE_FROM_SECONDS))
    roomy = [limit >= enough for limit, enough in limits if limit]
    return bool(roomy) and all(roomy)


def suits_expectile(job: Job) -> bool:
    return job.cost.kind == "strong" and job.noise.dim == 0 and job.networks.form == "residual"


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def conflicts(job: Job) -> Iterator[str]:
    """Settings that are each valid, and cannot work together."""
    cost, solver, workers = job.cost, job.solver, job.cluster.workers
    if cost.kind == "strong" and cost.gamma > 0:
        yield "cost.gamma has no effect on the strong cost. Set cost.kind=weak, or leave it out."
    if cost.gamma > 0 and job.noise.dim == 0:
        yield "cost.gamma > 0 weighs the spread of draws, which needs noise, but noise.dim is 0."
    if cost.gamma > 0 and solver.draws < 2:
        yield "cost.gamma > 0 weighs the spread of draws, so solver.draws must be at least 2."
    if solver.method == "expectile" and not suits_expectile(job):
        yield (
            "solver.method=expectile is for the strong quadratic cost, with noise.dim=0 and the "
            "default networks. Set solver.method=maximin."
        )
    if solver.method == "expectile" and solver.inner_steps > 1:
        yield "The expectile game has no solver.inner_steps. Set solver.method=maximin."
    if solver.ramp_start + solver.ramp > 1:
        yield "solver.ramp_start + solver.ramp is above 1, so the ramp would never end."
    if solver.batch_size % workers or solver.batch_size < 2 * workers:
        yield (
            f"solver.batch_size ({solver.batch_size}) must split evenly among {workers} workers, "
            "with at least 2 rows each."
        )
    if solver.compile and job.cluster.address is None and not has_compiler():
        yield "solver.compile needs a C++ compiler, and g++ was not found."
    if job.problem and (job.data.source or job.data.target):
        yield "Give either a built-in problem or a source and a target, not both."


def validate(settings: Settings) -> Job:
    try:
        return Job.model_validate(nest(settings))
    except ValidationError as error:
        raise InputError(" ".join(explain(fault) for fault in error.errors()[:5])) from None


def explain(fault: Mapping[str, Any]) -> str:
    path = [str(part) for part in fault["loc"]]
    if path[0] == "problem":
        del path[1:2]  # pydantic names the problem's kind here.
    key, value = ".".join(path), fault["input"]
    if fault["type"] == "extra_forbidden":
        key = next(iter(flatten({key: value})), key)
        known = [*dotted(Job()), "problem.kind"]
        close = [name for name in known if name.endswith(f".{key}")]
        close += difflib.get_close_matches(key, known, n=1, cutoff=0.7)
        return f"Unknown setting {key}." + (f" Did you mean {close[0]}?" if close else "")
    if fault["type"] in ("model_type", "model_attributes_type"):
        return f"{key} is a section, and takes settings such as {key}.KEY=VALUE."
    shown = f", not {value!r}" if isinstance(value, str | int | float) else ""
    return f"{key}: {fault['msg'].removeprefix('Value error, ')}{shown}."


def dotted(job: Job) -> Settings:
    return flatten(job.model_dump(mode="json"))
