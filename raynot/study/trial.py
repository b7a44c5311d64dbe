"""A study's record of one trial. The trials' folders are all that a study needs to resume."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from raynot import storage
from raynot.config.dotted import Settings, flatten, parse_yaml
from raynot.config.resolve import resolve
from raynot.run.claim import ENDED
from raynot.run.folder import Row, RunFolder
from raynot.run.loop import earliest_kept
from raynot.run.report import BEST_DISTANCE
from raynot.run.result import Result

NOTES = "trial.json"
STOPPED_EARLY = "Stopped early"


@dataclass
class Trial:
    folder: RunFolder
    number: int
    label: str
    choice: Settings  # what the search or the arm set
    result: Result | None = None
    settings: Settings = field(default_factory=dict)  # every setting, resolved
    history: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, folder: RunFolder) -> "Trial | None":
        if (notes := folder.read_json(NOTES)) is None:
            return None
        settings = flatten(parse_yaml(folder.text("job.yaml") or "{}", "job.yaml"))
        result, history = Result.read(folder), folder.history()
        return cls(folder, **notes, result=result, settings=settings, history=history)

    def write(self) -> None:
        notes = {"number": self.number, "label": self.label, "choice": self.choice}
        self.folder.write_json(NOTES, notes)

    @property
    def status(self) -> str:
        return self.result.status if self.result else "stopped"

    @property
    def metrics(self) -> dict[str, float]:
        return self.result.metrics if self.result else {}

    @property
    def stopped_early(self) -> bool:
        return self.result is not None and self.result.verdict.startswith(STOPPED_EARLY)

    @property
    def is_done(self) -> bool:
        """A trial that failed or was interrupted is not: the next start runs it again."""
        return self.status in ENDED or self.stopped_early

    @cached_property
    def settled_at(self) -> float:
        """The progress by which the cost has its final γ, and training has adjusted to it."""
        return earliest_kept(resolve(self.settings).solver)

    def row(self) -> Row:
        result, last = self.result, self.history[-1] if self.history else {}
        return {
            "trial": self.number,
            "label": self.label,
            "status": self.status,
            "stopped_early": self.stopped_early,
            **{key: as_cell(value) for key, value in self.settings.items()},
            **(result.numbers() if result else {}),
            BEST_DISTANCE: last.get(BEST_DISTANCE),
            "step": result.step if result else None,
            "verdict": result.verdict if result else None,
            "run_dir": str(self.folder.path),
            "mlflow_run_id": result.mlflow_run_id if result else None,
        }


def as_cell(value: Any) -> Any:
    return str(value) if isinstance(value, list) else value


def read_trials(folder: storage.Place) -> list[Trial]:
    found = (Trial.read(RunFolder(child)) for child in storage.children(folder))
    return sorted((trial for trial in found if trial), key=lambda trial: trial.number)
