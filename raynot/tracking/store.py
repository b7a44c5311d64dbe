"""Where runs are recorded: MLFLOW_TRACKING_URI, or else a SQLite file beside the run folders."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from filelock import FileLock
from sqlalchemy import URL

from raynot.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def local_uri(runs: Path) -> str:
    return URL.create("sqlite", database=str(runs.resolve() / DATABASE)).render_as_string()


def open_experiment(runs: Path, name: str) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment, which is made if it is new."""
    from mlflow import MlflowClient  # Takes seconds, which `raynot ui` need not wait for twice.

    given = os.environ.get("MLFLOW_TRACKING_URI")
    served = given is not None and given.startswith(("http", "databricks"))
    # Processes that create one SQLite store at the same time ruin it.
    with FileLock(runs / f"{DATABASE}.lock"):
        client = MlflowClient(given or local_uri(runs))
        if experiment := client.get_experiment_by_name(name):
            return client, experiment.experiment_id
        location = None if served else (runs.resolve() / ARTIFACTS).as_uri()
        return client, client.create_experiment(name, location)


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
