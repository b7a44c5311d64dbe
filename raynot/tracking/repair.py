"""Puts right the MLflow runs that a killed process, or an outage, left RUNNING."""

import socket
from contextlib import nullcontext, suppress

from mlflow.entities import Run

from raynot import storage
from raynot.errors import InputError
from raynot.run.folder import RunFolder
from raynot.run.report import Outcome
from raynot.run.result import Record, Result
from raynot.tracking.store import OUTAGES, Store
from raynot.tracking.tracker import PARENT, RUN_ID, Tracker

KILLED = Outcome("stopped", "Killed before the end. The same command carries on.")


def repair(store: Store, held: RunFolder | None = None) -> None:
    """A folder that nobody holds has no process. Only this host's runs are ours to judge.

    `held` is the folder that this process has just taken. A study holds its trials' folders.
    """
    experiments = [experiment.experiment_id for experiment in store.client.search_experiments()]
    for run in store.client.search_runs(experiments, "attributes.status = 'RUNNING'"):
        with suppress(InputError, *OUTAGES):
            if (folder := folder_of(run)) and folder != held:
                owner = RunFolder(folder.path.parent.parent) if PARENT in run.data.tags else folder
                with nullcontext() if owner == held else owner.held():
                    settle(store, folder)
                    store.finish(patience=0)


def folder_of(run: Run) -> RunFolder | None:
    if run.data.tags.get("host") != socket.gethostname() or "run_dir" not in run.data.tags:
        return None
    folder = RunFolder(storage.locate(run.data.tags["run_dir"]))
    return folder if folder.text(RUN_ID) == run.info.run_id else None


def settle(store: Store, folder: RunFolder) -> None:
    """Send MLflow all that the folder holds."""
    record, tracker = Record(folder), Tracker(store, folder)
    if (result := Result.read(folder)) is None:
        (result := record.result(KILLED, tracker.run_id)).write()
    tracker.log(record.history)
    tracker.close(result)
