"""How a run ended, and the record that leads up to it."""

from dataclasses import dataclass, field
from functools import cached_property

from torch import nn

from raynot.run.folder import HISTORY, RESULT, WHEN, RunFolder
from raynot.run.model import Model
from raynot.run.report import Outcome, Report, Status
from raynot.storage import Place


@dataclass(frozen=True)
class Result:
    """The fields of result.json, and the run's folder."""

    folder: Place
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

    @classmethod
    def read(cls, folder: RunFolder, own_map: nn.Module | None = None) -> "Result | None":
        fields = folder.read_json(RESULT)
        return cls(folder.path, **fields, own_map=own_map) if fields else None

    def write(self) -> None:
        fields = {k: v for k, v in vars(self).items() if k not in ("folder", "own_map", "model")}
        RunFolder(self.folder).write_json(RESULT, fields)

    @cached_property
    def model(self) -> Model:
        if self.status != "finished":
            raise RuntimeError(f"The run has no model. {self.verdict}")
        return Model.load(self.folder, self.own_map)

    def numbers(self) -> dict[str, float]:
        """Every final figure, under its MLflow name."""
        baselines = {f"baseline/{name}": value for name, value in self.baselines.items()}
        exact = {f"exact/{name}": value for name, value in self.exact.items()}
        return self.metrics | baselines | exact | {"seconds": self.seconds}


class Record:
    """Writes a run's reports to its folder, and its result however it ends."""

    def __init__(self, folder: RunFolder, keep: int = 1) -> None:
        self.folder, self.keep = folder, keep
        self.history = folder.history()
        last = self.history[-1] if self.history else {"step": 0, "seconds": 0.0}
        self.step, self.seconds = int(last["step"]), last["seconds"]

    def add(self, report: Report) -> None:
        self.step, self.seconds = report.step, report.seconds
        # A run that resumes goes back in time, and what came after is to be done again.
        undone = report.step if report.metrics else report.step + 1
        self.history = [row for row in self.history if row["step"] < undone]
        if report.metrics:
            self.history.append({key: getattr(report, key) for key in WHEN} | report.metrics)
        if report.checkpoint:
            self.write_history()
            self.folder.add_checkpoint(report.step, report.checkpoint, self.keep)
        for name, content in report.files.items():
            self.folder.write(name, content)

    def write_history(self) -> None:
        self.folder.write_table(HISTORY, self.history, WHEN)

    def result(self, outcome: Outcome, mlflow_run_id: str | None) -> Result:
        scores = outcome.assessment
        return Result(
            self.folder.path,
            outcome.status,
            outcome.message,
            self.step,
            outcome.kept_step,
            self.seconds,
            mlflow_run_id,
            *((scores.metrics, scores.baselines, scores.exact) if scores else ()),
        )
