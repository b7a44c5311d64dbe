"""The run folder: where each thing goes, and that nothing already there is overwritten."""

import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from raynot.config.dotted import to_yaml
from raynot.config.job import Job
from raynot.errors import InputError
from raynot.run.model import Model

RUNS = Path("runs")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, job: Job, out: Path | None) -> "RunFolder":
        """Claim `out`, or else the first free one of runs/NAME, runs/NAME-2, ..."""
        numbered = (RUNS / f"{job.name}-{number}" for number in itertools.count(2))
        for path in [out] if out else itertools.chain([RUNS / job.name], numbered):
            if is_free(path) and claim(path, to_yaml(job.model_dump(mode="json"))):
                return cls(path.resolve())
        raise taken(out)

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def figure(self, name: str) -> Path:
        (self.path / "figures").mkdir(exist_ok=True)
        return self.path / "figures" / f"{name}.png"

    def save_checkpoint(self, model: Model) -> None:
        """Keep the best model so far, which is then all that a stopped run leaves."""
        if not self.path.is_dir():
            raise FileNotFoundError(f"This worker cannot see {self.path}. Is it on shared storage?")
        partial, best = self.checkpoints / "partial", self.checkpoints / "best"
        model.save(partial)
        best.mkdir(exist_ok=True)
        for file in list(partial.iterdir()):
            file.replace(best / file.name)
        partial.rmdir()

    def publish_checkpoint(self) -> None:
        shutil.copytree(self.checkpoints / "best", self.model)

    def write_result(self, result: dict[str, Any], history: list[dict[str, float]]) -> None:
        names = dict.fromkeys(["step", "seconds", *(name for row in history for name in row)])
        table = pa.table({name: [row.get(name) for row in history] for name in names})
        pyarrow.parquet.write_table(table, self.path / "metrics.parquet")
        (self.path / "result.json").write_text(json.dumps(result, indent=2), encoding="utf-8")


def is_free(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def taken(path: Path | None) -> InputError:
    return InputError(f"{path} already exists, and is left as it is. Choose another --out.")


def claim(path: Path, job_text: str) -> bool:
    """Of two runs that start at once, only one creates job.yaml."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path / "job.yaml").open("x", encoding="utf-8") as file:
            file.write(job_text)
    except OSError as error:
        if (path / "job.yaml").exists():
            return False
        raise InputError(f"Cannot create the run folder {path}: {error.strerror}.") from error
    return True
