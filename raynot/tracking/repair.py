"""Puts right the MLflow runs that a killed process, or an outage, left RUNNING."""

import socket
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Run

from raynot import storage
from raynot.errors import InputError
from raynot.run.folder import RunFolder
from raynot.run.report import Outcome
from raynot.run.result import Record, Result
from raynot.tracking.store import OUTAGES, Store
from raynot.tracking.tracker import PARENT, RUN_ID, Tracker

KILLED = Outcome("stopped", "Killed before the end. The same command carries on.")


def repair(store: Store) -> None:
    """A folder that nobody holds has no process. Only this host's runs are ours to judge."""
    experiments = [experiment.experiment_id for experiment in store.client.search_experiments()]
    found = store.client.search_runs(experiments, "attributes.status = 'RUNNING'")
    ours = [run for run in found if run.data.tags.get("host") == socket.gethostname()]
    for run in ours:
        with suppress(InputError, *OUTAGES):
            if PARENT not in run.data.tags and (folder := folder_of(run)):
                with folder.held():
                    for child in ours:
                        if child.data.tags.get(PARENT) == run.info.run_id:
                            settle(store, folder_of(child))
                    settle(store, folder)
                    store.finish(patience=0)


def folder_of(run: Run) -> RunFolder | None:
    folder = RunFolder(storage.locate(run.data.tags.get("run_dir", Path())))
    return folder if folder.text(RUN_ID) == run.info.run_id else None


def settle(store: Store, folder: RunFolder | None) -> None:
    """Send MLflow all that the folder holds."""
    if folder is None:
        return
    record, tracker = Record(folder), Tracker(store, folder)
    if (result := Result.read(folder)) is None:
        (result := record.result(KILLED, tracker.run_id)).write()
    tracker.log(record.history)
    tracker.close(result)
