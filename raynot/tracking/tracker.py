"""One MLflow run for one job. Only the process that launched the job writes to it."""

import time
from pathlib import Path

from mlflow.entities import Metric, Param

from raynot.config.job import Job
from raynot.config.resolve import dotted
from raynot.run.result import Result
from raynot.tracking.store import open_experiment

STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "diverged": "FAILED", "failed": "FAILED"}


class Tracker:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job = job
        self.client, experiment = open_experiment(folder.parent, job.experiment)
        tags = {"run_dir": str(folder)}
        self.run_id: str = self.client.create_run(experiment, None, tags, folder.name).info.run_id

    def log_settings(self) -> None:
        settings = dotted(self.job).items()
        params = [Param(key, str(value)) for key, value in settings if value is not None]
        self.client.log_batch(self.run_id, params=params)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.run_id, [Metric(k, v, now, step) for k, v in metrics.items()])

    def close(self, result: Result) -> None:
        """Record the outcome. The run ends even if an upload fails, but not as FINISHED."""
        status = "FAILED"
        try:
            self.log(result.step, result.numbers())
            self.client.set_tag(self.run_id, "status", result.status)
            self.client.set_tag(self.run_id, "verdict", result.verdict[:5000])
            for name in ("job.yaml", "result.json", "figures", "model"):
                if (result.folder / name).exists():
                    self.client.log_artifact(self.run_id, str(result.folder / name))
            status = STATUSES[result.status]
        finally:
            self.client.set_terminated(self.run_id, status)
