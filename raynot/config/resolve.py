"""From the settings that a user gave to a whole, checked job."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from raynot.config.conflicts import conflicts
from raynot.config.defaults import tuned_defaults
from raynot.config.dotted import Settings, flatten, nest
from raynot.config.job import Job
from raynot.errors import InputError
from raynot.storage import without_secrets

Schema = TypeVar("Schema", bound=BaseModel)


def resolve(settings: Settings, shape: tuple[int, ...] | None = None, rows: int = 1000) -> Job:
    """Fill in defaults for `rows` training points of this `shape`. None means default.

    Called without a shape, it finds mistakes in the settings before any data is read.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    job = validate(
        Job, nest(tuned_defaults(validate(Job, nest(given)), shape or (2,), rows) | given)
    )
    for conflict in conflicts(job, shape):
        raise InputError(conflict)
    return job


def validate(schema: type[Schema], tree: dict[str, Any], section: str = "") -> Schema:
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        known = [*dotted(Job()), "problem.kind"] if schema is Job else list(schema.model_fields)
        faults = (explain(fault, section, known) for fault in error.errors()[:5])
        raise InputError(" ".join(faults)) from None


def explain(fault: Mapping[str, Any], section: str, known: list[str]) -> str:
    path = [str(part) for part in (section, *fault["loc"]) if part != ""]
    if path[:1] == ["problem"]:
        del path[1:2]  # pydantic names the problem's kind here.
    key, value = ".".join(path), fault["input"]
    if fault["type"] == "extra_forbidden":
        key = next(iter(flatten({key: value})), key)
        close = [name for name in known if name.endswith(f".{key}")]
        close += difflib.get_close_matches(key, known, n=1, cutoff=0.7)
        return f"Unknown setting {key}." + (f" Did you mean {close[0]}?" if close else "")
    if fault["type"] in ("model_type", "model_attributes_type"):
        return f"{key} is a section, and takes settings such as {key}.KEY=VALUE."
    shown = f", not {value!r}" if isinstance(value, str | int | float) else ""
    cause = f"{fault['msg'].removeprefix('Value error, ').rstrip('.')}{shown}."
    return without_secrets(f"{key}: {cause}" if key else cause.replace("?.", "?"))


def dotted(job: Job) -> Settings:
    return flatten(job.model_dump(mode="json"))
