"""Where runs are recorded: MLFLOW_TRACKING_URI, or else a SQLite file beside the run folders."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TypeGuard

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from raynot.errors import InputError
from raynot.storage import without_secrets

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
OUTAGES = (MlflowException, SQLAlchemyError, OSError)
# Or the interface opens on its pages for language models.
TRAINING = {"mlflow.experimentKind": "custom_model_development"}
PATIENCE_SECONDS = 60.0


def local_uri(runs: Path) -> str:
    return URL.create("sqlite", database=str(runs.resolve() / DATABASE)).render_as_string()


class Store:
    """A client, the id of an experiment, and a thread that sends while training goes on."""

    def __init__(self, runs: Path, experiment: str | None = None, given: str | None = None) -> None:
        given = given or os.environ.get("MLFLOW_TRACKING_URI")
        self.sender = ThreadPoolExecutor(1)
        self.owed: list[tuple[Callable[[], bool], Future[bool]]] = []
        served = given is not None and given.startswith(("http", "databricks"))
        # Processes that create one SQLite store at the same time ruin it.
        database = Path(make_url(given).database or "") if is_sqlite(given) else runs / DATABASE
        with answering(given or str(database)), FileLock(f"{database}.lock"):
            self.client = MlflowClient(given or local_uri(runs))
            location = None if served else (database.parent.resolve() / ARTIFACTS).as_uri()
            self.experiment = self.open_experiment(experiment, location) if experiment else ""

    def open_experiment(self, name: str, location: str | None) -> str:
        if (experiment := self.client.get_experiment_by_name(name)) is None:
            with suppress(MlflowException):  # Another machine may have been quicker.
                return self.client.create_experiment(name, location, TRAINING)
            experiment = self.client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise InputError(f"MLflow cannot use the experiment {name!r}. Was it deleted?")
        return str(experiment.experiment_id)

    def owe(self, attempt: Callable[[], bool]) -> None:
        """Make the attempt in the background, and again in `finish` if it fails."""
        self.owed.append((attempt, self.sender.submit(attempt)))

    def finish(self, patience: float) -> bool:
        """Whether MLflow has everything, after waiting out an outage of up to `patience` s."""
        self.owed = [(attempt, first) for attempt, first in self.owed if not first.result()]
        deadline = time.monotonic() + patience
        while self.owed and time.monotonic() < deadline:
            if self.owed[0][0]():
                del self.owed[0]
            else:
                time.sleep(1)
        return not self.owed


def is_sqlite(uri: str | None) -> TypeGuard[str]:
    return uri is not None and uri.startswith("sqlite:///")


@contextmanager
def answering(where: str) -> Iterator[None]:
    try:
        yield
    except OUTAGES as error:
        message = f"MLflow at {where} does not answer (MLFLOW_TRACKING_URI): {error}"
        raise InputError(without_secrets(message)[:600]) from None


def check_server() -> None:
    if (given := os.environ.get("MLFLOW_TRACKING_URI")) and not is_sqlite(given):
        with answering(given):
            MlflowClient(given).search_experiments(max_results=1)


def serve(runs: Path, port: int) -> NoReturn:
    """Become an MLflow server for the store in `runs`, reachable from this machine only."""
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", local_uri(runs)]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--no-serve-artifacts", "--default-artifact-root", str(runs.resolve() / ARTIFACTS)]
    # Without its job runner, the server starts five times sooner in a sixth of the memory.
    os.execve(sys.executable, command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


def find_store(folder: Path) -> Path:
    """The folder with the store, given that folder or a run folder in it."""
    for runs in (folder, folder.resolve().parent) if (folder / "job.yaml").exists() else (folder,):
        if (runs / DATABASE).is_file():
            return runs
    elsewhere = " Runs go to MLFLOW_TRACKING_URI." if os.environ.get("MLFLOW_TRACKING_URI") else ""
    raise InputError(f"There is no {DATABASE} in {folder.absolute()}.{elsewhere}")
