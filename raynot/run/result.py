"""How a run ended, and the record that leads up to it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torch import nn

from raynot.run.folder import RunFolder
from raynot.run.loop import Outcome, Report, Status
from raynot.run.model import Model


@dataclass(frozen=True)
class Result:
    """The fields of result.json, and the run's folder."""

    folder: Path
    status: Status
    verdict: str
    step: int
    kept_step: int | None
    seconds: float
    mlflow_run_id: str | None
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    exact: dict[str, float] = field(default_factory=dict)
    own_map: nn.Module | None = field(default=None, repr=False, kw_only=True)

    @cached_property
    def model(self) -> Model:
        if self.status != "finished":
            raise RuntimeError(f"The run has no model. {self.verdict}")
        return Model.load(self.folder, self.own_map)

    def numbers(self) -> dict[str, float]:
        """Every final figure, under its MLflow name."""
        baselines = {f"baseline/{name}": value for name, value in self.baselines.items()}
        exact = {f"exact/{name}": value for name, value in self.exact.items()}
        return self.metrics | baselines | exact | {"training_seconds": self.seconds}


class Record:
    """Gathers a run's reports, and writes its history and result however it ends."""

    def __init__(self, folder: RunFolder, own_map: nn.Module | None) -> None:
        self.folder, self.own_map = folder, own_map
        self.last = Report(0, 0.0, 0.0)
        self.history: list[dict[str, float]] = []

    def add(self, report: Report) -> None:
        self.last = report
        if report.metrics:
            self.history.append({"step": report.step, "seconds": report.seconds} | report.metrics)

    def close(self, outcome: Outcome, mlflow_run_id: str | None) -> Result:
        scores = outcome.assessment
        result = Result(
            self.folder.path,
            outcome.status,
            outcome.message,
            self.last.step,
            outcome.kept_step,
            self.last.seconds,
            mlflow_run_id,
            *((scores.metrics, scores.baselines, scores.exact) if scores else ()),
            own_map=self.own_map,
        )
        fields = {k: v for k, v in vars(result).items() if k not in ("folder", "own_map")}
        self.folder.write_result(fields, self.history)
        return result


def interrupted(error: BaseException) -> Outcome:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return Outcome("stopped", "Stopped before the end.")
    return Outcome("failed", f"Failed with {type(error).__name__}: {error}")
