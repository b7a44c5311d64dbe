"""What a study found, as a table: mean ± standard deviation over seeds."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple, TypeVar

from raynot.run.folder import Row
from raynot.run.report import Status
from raynot.run.result import Result
from raynot.storage import Place
from raynot.study.trial import Trial, as_cell

Key = TypeVar("Key", bound=Hashable)


class Estimate(NamedTuple):
    mean: float
    spread: float | None

    def __str__(self) -> str:
        return f"{self.mean:.4g}" + (f" ± {self.spread:.2g}" if self.spread else "")


def estimate(trials: Iterable[Trial], metric: str) -> Estimate | None:
    results = (trial.result for trial in trials if trial.result and trial.status == "finished")
    values = [numbers[metric] for result in results if metric in (numbers := result.numbers())]
    return Estimate(fmean(values), stdev(values) if len(values) > 1 else None) if values else None


def grouped(trials: Iterable[Trial], key: Callable[[Trial], Key]) -> dict[Key, list[Trial]]:
    groups: dict[Key, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial), []).append(trial)
    return groups


@dataclass(frozen=True)
class Summary:
    """A line for each group of runs that differ only in their seeds."""

    title: str
    groups: dict[str, list[Trial]]
    metrics: tuple[str, ...]

    def rows(self) -> list[Row]:
        return [
            {"label": label, "runs": len(trials), "finished": finished(trials)}
            | {key: as_cell(trials[0].settings.get(key)) for key in trials[0].choice}
            | {
                f"{metric}{suffix}": value
                for metric in self.metrics
                if (found := estimate(trials, metric))
                for suffix, value in zip(("", "_std"), found, strict=True)
            }
            for label, trials in self.groups.items()
        ]

    def cells(self) -> list[list[str]]:
        """The header, and then the lines."""
        known = [m for m in self.metrics if any(estimate(g, m) for g in self.groups.values())]
        lines = [
            [label, f"{finished(trials)} of {len(trials)}"]
            + [str(estimate(trials, metric) or "") for metric in known]
            for label, trials in self.groups.items()
        ]
        return [["", "finished", *known], *lines]

    def markdown(self) -> str:
        # MLflow draws tables without padding, so neighbouring numbers would run together.
        header, *lines = ([f"{as_text(cell)}&emsp;" for cell in line] for line in self.cells())
        table = (
            " | ".join(["", *line, ""]).strip() for line in (header, ["---"] * len(header), *lines)
        )
        return "\n".join([self.title, "", *table, ""])


def finished(trials: list[Trial]) -> int:
    return sum(trial.status == "finished" for trial in trials)


def as_text(cell: str) -> str:
    """An arm's name must stay text in Markdown."""
    return "".join(f"\\{c}" if c in "\\`*_[]<>|&!#~:@" else c for c in " ".join(cell.split()))


@dataclass(frozen=True)
class StudyResult:
    folder: Place
    status: Status
    verdict: str
    mlflow_run_id: str | None
    trials: list[Row]  # the rows of trials.parquet
    summary: Summary
    winners: list[Result]  # a sweep's, the best fit first
