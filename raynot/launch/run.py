"""One job, from its checks to its result."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from raynot.config.job import Job
from raynot.config.resolve import dotted
from raynot.core.team import Team
from raynot.run.build import Task, pick_device
from raynot.run.claim import Work, claim, has_ended, lasting
from raynot.run.folder import RunFolder
from raynot.run.loop import train
from raynot.run.report import Outcome, Report, interrupted
from raynot.run.result import Record, Result
from raynot.storage import Place

# Ray and MLflow take seconds to import, so they wait until the input is known to be good.
if TYPE_CHECKING:
    from raynot.distributed.cluster import Cluster
    from raynot.tracking.store import Store
    from raynot.tracking.tracker import Tracker

Watcher = Callable[[Report], None]
Say = Callable[[str], None]


def launch(task: Task, out: "str | Place | None", watch: Watcher) -> Result:
    """Train, or carry on from the folder's last checkpoint."""

    def say(note: str) -> None:
        watch(Report(0, 0.0, 0.0, note=note))

    job, work = task.job, as_work(task)
    with ExitStack() as stack:
        folder = stack.enter_context(claim(work, out))
        ended = has_ended(folder)
        if not ended:  # Workers start up while MLflow does, and stop only once it has everything.
            checkpoint, damaged = folder.last_checkpoint()
            reports = start(stack, join_cluster(stack, task), task, checkpoint)
        store = stack.enter_context(tracked(folder, job.experiment, say))
        from raynot.tracking.repair import settle
        from raynot.tracking.tracker import Tracker

        if ended:
            say(f"{folder.path} has already run to its end.")
            settle(store, folder)
        else:
            work.begin(folder)
            follower = Follower(job, folder, Tracker(store, folder, settings=dotted(job)))
            with follower.whatever_happens():
                for name in damaged:
                    say(f"The checkpoint {name} is damaged, and is passed over.")
                for report in reports:
                    follower.add(report)
                    watch(report)
        result = Result.read(folder, task.networks.map if task.networks else None)
    assert result is not None
    return result


def rehearse(work: Work, task: Task, out: "str | Place | None", always_ray: bool = False) -> Place:
    """Make every check that comes before step 1, and leave nothing behind."""
    with ExitStack() as stack:
        folder = stack.enter_context(claim(work, out))
        join_cluster(stack, task, always_ray)
        from raynot.tracking.store import check_server

        check_server()
        return folder.path


def as_work(task: Task, fingerprint: str | None = None) -> Work:
    settings = task.job.model_dump(mode="json")
    return Work(
        task.job.name,
        "job.yaml",
        settings,
        task.data.fingerprint() if fingerprint is None else fingerprint,
    )


def join_cluster(stack: ExitStack, task: Task, always: bool = False) -> "Cluster | None":
    settings = task.job.cluster
    if always or settings.workers > 1 or settings.address or os.environ.get("RAY_ADDRESS"):
        from raynot.distributed.cluster import connect

        return stack.enter_context(connect(settings, task.data.paths))
    pick_device(settings.device)
    return None


def start(
    stack: ExitStack, cluster: "Cluster | None", task: Task, checkpoint: bytes | None
) -> Iterator[Report]:
    if cluster is None:
        team = Team(pick_device(task.job.cluster.device))
        return stack.enter_context(closing(train(task, team, checkpoint)))
    from raynot.distributed.train import train_on

    return stack.enter_context(train_on(cluster, task, checkpoint))


@contextmanager
def tracked(folder: RunFolder, experiment: str, say: Say) -> Iterator["Store"]:
    from raynot.tracking.repair import repair
    from raynot.tracking.store import PATIENCE_SECONDS, Store

    runs = folder.path.parent if isinstance(folder.path, Path) else Path(str(lasting("runs")))
    store = Store(runs, experiment)
    patience = 0.0
    try:
        repair(store, folder)
        yield store
        patience = PATIENCE_SECONDS
    finally:
        if not store.finish(patience):
            say("MLflow did not take all of this run. The next raynot command sends the rest.")


class Follower:
    """Passes a run's reports to its folder and to MLflow."""

    def __init__(self, job: Job, folder: RunFolder, tracker: "Tracker | None") -> None:
        self.record, self.tracker = Record(folder, job.checkpoints.keep), tracker
        self.result: Result | None = None

    def add(self, report: Report) -> None:
        self.record.add(report)
        if self.tracker:
            self.tracker.log(self.record.history)
        if report.outcome:
            self.close(report.outcome)

    def close(self, outcome: Outcome) -> None:
        result = self.record.result(outcome, self.tracker.run_id if self.tracker else None)
        self.record.write_history()
        result.write()
        self.result = result
        if self.tracker:
            self.tracker.close(result)

    def abandon(self, error: BaseException) -> None:
        """Leave a true status, and let no second fault, such as a full disk, hide the first."""
        try:
            if self.result is None:
                self.close(interrupted(error))
        except OSError:
            if self.tracker:
                self.tracker.close(self.record.result(interrupted(error), None))

    @contextmanager
    def whatever_happens(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.abandon(error)
            raise
