"""What comes up from training. The loop touches no file, so a worker needs no shared storage."""

from dataclasses import dataclass, field
from typing import Literal

from raynot.evaluation.assess import Assessment
from raynot.storage import without_secrets

Status = Literal["finished", "diverged", "stopped", "failed"]

DISTANCE, DIVERSITY = "validation/energy_distance", "validation/diversity"
PROGRESS = "figures/progress"  # a picture of the same images at each check, named by its step
BEST_DISTANCE = "validation/best_energy_distance"


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str
    kept_step: int | None = None
    assessment: Assessment | None = None


@dataclass(frozen=True)
class Report:
    """News from training. The last one has an `outcome`."""

    step: int
    progress: float
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    note: str | None = None
    outcome: Outcome | None = None
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # for the run folder
    checkpoint: bytes | None = field(default=None, repr=False)


def interrupted(error: BaseException) -> Outcome:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return Outcome("stopped", "Stopped before the end. The same command carries on.")
    return Outcome("failed", without_secrets(f"Failed with {type(error).__name__}: {error}"))
