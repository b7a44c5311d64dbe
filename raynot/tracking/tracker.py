"""One MLflow run, kept as a mirror of one run folder by the process that holds the folder.

Whatever MLflow misses can be sent again from the folder, so an outage never stops training.
"""

import io
import re
import socket
import tempfile
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from PIL import Image

from raynot import storage
from raynot.config.dotted import Settings
from raynot.run.folder import PRIVATE, WHEN, Row, RunFolder
from raynot.run.report import PROGRESS
from raynot.run.result import Result
from raynot.tracking.pyfunc import describe
from raynot.tracking.store import OUTAGES, Store

RUN_ID = f"{PRIVATE}/mlflow_run_id"
SERIES = "progress"
PARENT = "mlflow.parentRunId"
STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
ARTIFACTS = (
    "job.yaml",
    "space.yaml",
    "result.json",
    "figures",
    "model",
    "winners",
    "trials.parquet",
    "summary.md",
    "optuna.db",
)
LONGEST_TEXT = 5000
SECONDS_PER_SENDING = 5.0


class Tracker:
    def __init__(
        self,
        store: Store,
        folder: RunFolder,
        name: str = "",
        settings: Settings | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        self.store, self.client, self.folder = store, store.client, folder
        self.name, self.tags = name or folder.path.name, tags or {}
        # An arm's name can hold what MLflow refuses in a key.
        self.settings = {
            re.sub(r"[^\w. -]|\.\.", "_", k)[:250]: v for k, v in (settings or {}).items()
        }
        self.run_id = folder.text(RUN_ID)
        self.points: dict[tuple[str, int], Metric] = {}
        self.steps: set[int] = set()
        self.sent: set[tuple[str, int]] | None = None  # None until MLflow has told us
        self.sending: Future[bool] | None = None
        self.next_sending = time.monotonic() + SECONDS_PER_SENDING
        self.attempt()

    def log(self, rows: list[Row]) -> None:
        """Send these rows of the history in the background, with any that are still owed."""
        for row in rows:
            if row["step"] not in self.steps:
                self.steps.add(row["step"])
                self.note(row["step"], {k: v for k, v in row.items() if k not in WHEN})
        if time.monotonic() >= self.next_sending and (not self.sending or self.sending.done()):
            self.next_sending = time.monotonic() + SECONDS_PER_SENDING
            self.sending = self.store.sender.submit(self.attempt)

    def note(self, step: int, metrics: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        self.points = {(k, step): Metric(k, v, now, step) for k, v in metrics.items()} | self.points

    def close(self, result: Result) -> None:
        """End the run in the background. It stays RUNNING until MLflow has all of it."""
        if result.status == "finished":
            self.note(result.step, result.numbers())
        self.store.owe(lambda: self.attempt(result))

    def attempt(self, result: Result | None = None) -> bool:
        try:
            self.send()
            if result:
                self.end(result)
        except OUTAGES:
            self.sent = None
        return self.sent is not None

    def send(self) -> None:
        if self.sent is None:
            self.sent = self.open()
        points = self.points
        if owed := points.keys() - self.sent:
            self.client.log_batch(self.id, [points[key] for key in sorted(owed)])
            self.sent |= owed
            self.send_pictures()

    def send_pictures(self) -> None:
        """As a series, which MLflow's interface shows with a slider."""
        assert self.sent is not None
        for file in storage.children(self.folder.path / PROGRESS):
            if file.stem.isdigit() and (point := (SERIES, int(file.stem))) not in self.sent:
                image = Image.open(io.BytesIO(file.read_bytes()))
                self.client.log_image(self.id, image, key=SERIES, step=point[1], synchronous=True)
                self.sent.add(point)

    @property
    def id(self) -> str:
        assert self.run_id is not None
        return self.run_id

    def open(self) -> set[tuple[str, int]]:
        """Find or make the run, and return the metrics' steps that it already has."""
        tags = self.tags | {"run_dir": str(self.folder.path), "host": socket.gethostname()}
        if run := self.find():
            self.client.update_run(self.id, "RUNNING")
            tags["status"] = tags["verdict"] = "running"
        else:
            run = self.client.create_run(self.store.experiment, None, tags, self.name)
            self.run_id, tags = run.info.run_id, {}
            self.folder.write(RUN_ID, self.id)
        params = [  # A parameter cannot be changed, so a resumed run shows its first value.
            Param(key, str(value)[:LONGEST_TEXT])
            for key, value in self.settings.items()
            if value is not None and key not in run.data.params
        ]
        self.client.log_batch(self.id, params=params, tags=[RunTag(*tag) for tag in tags.items()])
        histories = (self.client.get_metric_history(self.id, key) for key in run.data.metrics)
        pictures = self.client.list_artifacts(self.id, "images") if run.data.metrics else []
        steps = (int(step) for file in pictures for step in re.findall(r"step\W(\d+)", file.path))
        points = {(point.key, point.step) for history in histories for point in history}
        return points | {(SERIES, step) for step in steps}

    def find(self) -> Run | None:
        try:
            run = self.client.get_run(self.run_id) if self.run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def end(self, result: Result) -> None:
        tags = {"status": result.status, "verdict": result.verdict[:LONGEST_TEXT]}
        self.client.log_batch(self.id, tags=[RunTag(*tag) for tag in tags.items()])
        for file in storage.children(self.folder.path):
            if file.name in ARTIFACTS:
                with storage.fetched(file) as local:
                    self.client.log_artifact(self.id, str(local))
        if (self.folder.path / "model").exists():
            with tempfile.TemporaryDirectory() as scratch:
                describe(Path(scratch), self.id)
                self.client.log_artifacts(self.id, scratch, "model")
        self.client.set_terminated(self.id, STATUSES[result.status])

    def tag(self, name: str, text: str) -> None:
        with suppress(*OUTAGES):
            self.client.set_tag(self.id, name, text[:LONGEST_TEXT])
