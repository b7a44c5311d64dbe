"""The settings of a study: a sweep, which searches, or an ablation, which compares.

docs/studies.md says what each means.
"""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from raynot.config.dotted import Settings, flatten, nest
from raynot.config.job import Name
from raynot.config.resolve import dotted, resolve, validate
from raynot.data.settings import Section, Seed
from raynot.errors import InputError

MOST_TRIALS = 10_000
MOST_CORNERS = 256
SAME_FOR_ALL = ("name", "experiment", "seed", "cluster", "checkpoints")

Dotted = Annotated[Settings, BeforeValidator(lambda v: flatten(v) if isinstance(v, dict) else v)]
Choices = Annotated[list[Any], Field(min_length=1)]


class Range(Section):
    """Both ends are included. It holds whole numbers if the setting takes only those."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def is_ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        return self


def dimensions(tree: Any, prefix: str = "") -> Settings:
    """Dotted names, down to the lists and ranges."""
    if not isinstance(tree, dict) or (prefix and tree.keys() & {"low", "high"}):
        return {prefix.removesuffix("."): tree}
    nested = (dimensions(branch, f"{prefix}{key}.") for key, branch in tree.items())
    return {key: value for found in nested for key, value in found.items()}


class Space(Section):
    name: Name = "study"
    job: Dotted = Field(default_factory=dict)
    concurrency: int | None = Field(None, ge=1, le=4096)
    trials_per_gpu: int = Field(4, ge=1, le=100)

    def check_choice(self, choice: Settings, label: str) -> None:
        for key, value in choice.items():
            if isinstance(value, dict):
                raise InputError(
                    f"{key} is given whole sections to choose from. List its settings one by "
                    "one, or name each combination under an ablation's `arms`."
                )
            if key.split(".")[0] in SAME_FOR_ALL:
                raise InputError(f"{key} is the same for every trial. Set it as job.{key}.")
        try:
            resolve(overridden(self.job, choice))
        except InputError as error:
            raise InputError(f"In {label}: {error}") from None


class Wanted(Section):
    diversity: float | None = Field(None, ge=0)
    tolerance: float = Field(0.05, gt=0)


class Sweep(Space):
    search: dict[str, Any]  # a Range or a list of choices for each setting
    trials: int = Field(24, ge=1, le=MOST_TRIALS)
    seed: Seed = 0
    wanted: Wanted = Wanted()
    early_stopping: bool = True
    winners: int = Field(3, ge=1, le=100)
    reruns: int = Field(2, ge=1, le=100)

    @model_validator(mode="before")
    @classmethod
    def read_dimensions(cls, given: Settings) -> Settings:
        if not isinstance(given.get("search"), dict):
            raise ValueError("a sweep needs a `search` section. Is this file for `raynot ablate`?")
        found = dimensions(given["search"])
        return given | {"search": {key: as_dimension(key, value) for key, value in found.items()}}

    @property
    def varies_the_problem(self) -> bool:
        return any(key.startswith("cost.") for key in self.search)

    def corners(self) -> Iterator[Settings]:
        ends = {k: [v.low, v.high] if isinstance(v, Range) else v for k, v in self.search.items()}
        first = {key: values[0] for key, values in ends.items()}
        yield from (first | {key: value} for key, values in ends.items() for value in values)
        yield from itertools.islice(product(ends), MOST_CORNERS)

    def is_whole(self, key: str) -> bool:
        value = dotted(resolve(overridden(self.job, next(self.corners()))))[key]
        return isinstance(value[0] if isinstance(value, list) else value, int)

    def check(self) -> None:
        for key in self.search:
            if key.split(".")[0] in ("data", "problem"):
                raise InputError(
                    f"A sweep's trials share one held-out sample, so it cannot search {key}. "
                    "Compare its values with `raynot ablate`."
                )
        for corner in self.corners():
            self.check_choice(corner, f"the search, at {describe(corner)}")


def as_dimension(key: str, given: Any) -> Range | list[Any]:
    if isinstance(given, dict):
        return validate(Range, given, f"search.{key}")
    if not (isinstance(given, list) and given):
        raise ValueError(f"search.{key} must be a list of choices, or {{low: ..., high: ...}}")
    return given


class FigureSettings(Section):
    x: str | None = None
    rows: str | None = None
    lines: tuple[str, ...] | None = None
    metrics: tuple[str, ...] = Field(
        ("objective", "energy_distance", "diversity"), min_length=1, max_length=12
    )
    log_x: bool = False


class Ablation(Space):
    arms: dict[str, Dotted] = Field(default_factory=dict)
    grid: Annotated[dict[str, Choices], BeforeValidator(dimensions)] = Field(default_factory=dict)
    seeds: int = Field(3, ge=1, le=1000)
    trials: int | None = Field(None, ge=1, le=MOST_TRIALS)
    figure: FigureSettings = FigureSettings()

    def cases(self) -> Iterator[tuple[str, Settings]]:
        """Each arm at each point of the grid, with its label."""
        for point in product(self.grid):
            for arm, settings in (self.arms or {"": {}}).items():
                label = ", ".join(part for part in (arm, describe(point)) if part)
                yield label, settings | point

    def check(self) -> None:
        if not (self.arms or self.grid):
            raise InputError("An ablation needs `arms` or a `grid`.")
        cases = list(itertools.islice(self.cases(), MOST_TRIALS + 1))
        if len(cases) * self.seeds > MOST_TRIALS:
            raise InputError(f"The arms, grid and seeds make more than {MOST_TRIALS:,} trials.")
        if len(dict(cases)) < len(cases):
            raise InputError("The grid lists a value twice.")
        for arm, settings in self.arms.items():
            if both := sorted(settings.keys() & self.grid.keys()):
                raise InputError(f"{both[0]} is set by both the grid and the arm {arm!r}.")
        for label, choice in cases:
            self.check_choice(choice, repr(label))
        known = {
            key for _, choice in cases for key in dotted(resolve(overridden(self.job, choice)))
        }
        x = None if self.figure.x == PENALTY else self.figure.x
        for key in (x, self.figure.rows, *(self.figure.lines or ())):
            if key is not None and key not in known:
                raise InputError(f"The figure is drawn against {key}, which is no setting.")


# The weight of Var μ in the cost: −γ/2 for `weak`, 0 for `strong`, γ for `variance_penalty`.
PENALTY = "penalty"
AnySpace = TypeVar("AnySpace", Sweep, Ablation)


def read_space(kind: type[AnySpace], tree: Settings, overrides: Settings) -> AnySpace:
    """`tree` is a file's content. To override a job's setting fixes it for every trial."""
    arms: Any = tree.get("arms")
    # An arm's name is free text, in which a dot means nothing.
    named = {str(k): flatten(v or {}) for k, v in arms.items()} if is_arms(arms) else {}
    settings = flatten({key: value for key, value in tree.items() if key != "arms" or not named})
    for key, value in overrides.items():
        if key.split(".")[0] == "arms":
            raise InputError("Arms cannot be changed by --set or an override. Edit the file.")
        settings = overridden(settings, {key: value})
        if (fixed := key.removeprefix("job.")) != key:
            settings = overridden(settings, {f"search.{fixed}": None, f"grid.{fixed}": None})
            named = {name: overridden(arm, {fixed: None}) for name, arm in named.items()}
    given = nest({key: value for key, value in settings.items() if value is not None})
    if kind is Ablation and "search" in given:
        raise InputError("This file has a `search` section, so it is for `raynot sweep`.")
    space = validate(kind, given | ({"arms": named} if named else {}))
    space.check()
    return space


def is_arms(arms: Any) -> bool:
    return isinstance(arms, dict) and all(isinstance(v, dict | None) for v in arms.values())


def overridden(settings: Settings, changes: Settings) -> Settings:
    """A change replaces all that lies above or below its key, and None removes it."""

    def clashes(key: str) -> bool:
        return any(f"{key}.".startswith(f"{new}.") or new.startswith(f"{key}.") for new in changes)

    kept = {key: value for key, value in settings.items() if not clashes(key)}
    return kept | {key: value for key, value in changes.items() if value is not None}


def product(axes: dict[str, list[Any]]) -> Iterator[Settings]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def describe(choice: Settings) -> str:
    return ", ".join(f"{short(key)}={shown(value)}" for key, value in choice.items())


def short(key: str) -> str:
    last = key.rpartition(".")[2]
    return key if last in ("kind", "dim", "seed", "scale") else last


def shown(value: Any) -> str:
    """A number that a person typed stays whole."""
    return f"{value:.3g}" if isinstance(value, float) and len(str(value)) > 12 else str(value)
