"""The Python interface, which wires the floors below together."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from raynot.config.dotted import Settings, flatten, read_tree
from raynot.config.resolve import resolve
from raynot.config.space import Ablation, AnySpace, Sweep, read_space
from raynot.core.costs import Cost, GroundCost
from raynot.errors import InputError
from raynot.launch.run import Watcher, launch
from raynot.run import apply as applying
from raynot.run.claim import lasting
from raynot.run.model import Model, Request
from raynot.run.networks import Networks
from raynot.run.result import Result
from raynot.run.task import as_name, make_task
from raynot.storage import Place, locate, walk

if TYPE_CHECKING:
    from raynot.launch.study import Study
    from raynot.study.summary import StudyResult

PathLike = str | os.PathLike[str]

SPREAD_FROM_BYTES = 2**28


def fit(
    source: Any = None,
    target: Any = None,
    settings: Mapping[str, Any] | PathLike | None = None,
    *,
    out: PathLike | None = None,
    cost: GroundCost | Cost | None = None,
    networks: Networks | None = None,
    watch: Watcher | None = None,
) -> Result:
    """Learn a transport from `source` to `target`, as `raynot train` does.

    Each side is an array, a tensor, a frame, a path, or a function that draws n rows. `settings`
    holds dotted or nested names, or is the path of a job file. `cost` replaces the ground cost,
    as a function of paired rows in the data's units. `watch` is given every `Report`.

    Bad input raises `InputError` before anything starts. Check `result.status`: a run that
    diverged returns too, without a model.
    """
    task = make_task(flatten(as_tree(settings)), source, target, networks, cost)
    return launch(task, locate(out) if out else None, watch or ignore)


def sweep(
    space: Mapping[str, Any] | PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    source: Any = None,
    target: Any = None,
    out: PathLike | None = None,
    cost: GroundCost | Cost | None = None,
    networks: Networks | None = None,
) -> "StudyResult":
    """Search a space of settings, as `raynot sweep` does. The rest is as for `fit`."""
    from raynot.launch.study import conduct

    study = as_study(Sweep, space, flatten(overrides or {}), source, target, networks, cost)
    return conduct(study, locate(out) if out else None, ignore, ignore)


def ablate(
    space: Mapping[str, Any] | PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    source: Any = None,
    target: Any = None,
    out: PathLike | None = None,
    cost: GroundCost | Cost | None = None,
    networks: Networks | None = None,
) -> "StudyResult":
    """Compare arms over several seeds, as `raynot ablate` does. The rest is as for `fit`."""
    from raynot.launch.study import conduct

    study = as_study(Ablation, space, flatten(overrides or {}), source, target, networks, cost)
    return conduct(study, locate(out) if out else None, ignore, ignore)


def load(path: PathLike, map: nn.Module | None = None) -> Model:
    """Open a saved model. If it was trained with your own networks, pass a fresh `map`."""
    return Model.load(locate(path), map)


def apply(
    model: Model,
    source: PathLike,
    out: PathLike,
    *,
    draws: int | None = None,
    mean: bool = False,
    seed: int = 0,
    time: float = 1.0,
    keep_missing: bool = False,
    address: str | None = None,
) -> Place:
    """Stream a file or a folder through a model, as `raynot apply` does. Returns where it wrote."""
    request, place = Request(draws, mean, seed, time, keep_missing), lasting(locate(out))
    with ExitStack() as stack:
        mover = applying.move_here
        if address or (os.environ.get("RAY_ADDRESS") and is_large(locate(source), request)):
            from raynot.distributed.cluster import connect
            from raynot.distributed.spread import move_on_cluster as mover

            stack.enter_context(
                connect(resolve({"cluster.address": address, "cluster.device": "cpu"}).cluster, {})
            )
        applying.apply(model, source, place, request, mover)
    return place


def is_large(source: Place, request: Request) -> bool:
    size = sum(entry.size for entry in walk(source))
    return size * (request.draws or 1) >= SPREAD_FROM_BYTES


def as_tree(given: Mapping[str, Any] | PathLike | None) -> Settings:
    """Work from a file takes the file's name, unless it has its own."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    return {"name": as_name(Path(given).stem)} | read_tree(Path(given))


def as_study(
    kind: type[AnySpace],
    space: Mapping[str, Any] | PathLike,
    overrides: Settings,
    source: Any,
    target: Any,
    networks: Networks | None = None,
    cost: GroundCost | Cost | None = None,
) -> "Study":
    from raynot.launch.study import Study

    own: Settings = {"source": source, "target": target, "networks": networks, "cost": cost}
    checked = read_space(kind, as_tree(space), overrides)
    if isinstance(checked, Ablation) and not (source is None and target is None):
        for key in {key for _, choice in checked.cases() for key in choice}:
            if key.startswith(("problem.", "data.source", "data.target")) and "_group" not in key:
                raise InputError(
                    f"This ablation varies {key}, which --source and --target replace."
                )
    return Study.of(checked, partial(make_task, **own, loaded={}))


def ignore(news: object) -> None:
    """Python's interface prints nothing."""
