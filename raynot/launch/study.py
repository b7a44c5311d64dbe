"""A sweep or an ablation, from its checks to its summary."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raynot import storage
from raynot.config.dotted import flatten
from raynot.config.resolve import dotted
from raynot.config.space import Ablation, Sweep, overridden
from raynot.launch.run import Follower, Say, as_work, join_cluster, tracked
from raynot.run.build import Task
from raynot.run.claim import Work, claim
from raynot.run.report import Outcome, Report, interrupted
from raynot.run.result import Record
from raynot.storage import Place
from raynot.study.ablation import AblationPlan
from raynot.study.plan import Errand, MakeTask, Plan
from raynot.study.summary import StudyResult, Summary
from raynot.study.sweep import SweepPlan
from raynot.study.trial import STOPPED_EARLY, Trial

if TYPE_CHECKING:
    from raynot.distributed.runner import Order
    from raynot.tracking.store import Store
    from raynot.tracking.tracker import Tracker

FAILURES_TO_GIVE_UP = 3
DEATHS_TO_FAIL = 3


class Hopeless(RuntimeError):
    """Every trial so far has failed, and for one cause."""


@dataclass(frozen=True)
class Study:
    """A checked space, with its data loaded."""

    space: Sweep | Ablation
    make_task: MakeTask
    tasks: list[Task]  # one for each set of data

    @classmethod
    def of(cls, space: Sweep | Ablation, make_task: MakeTask) -> "Study":
        choices = space.corners() if isinstance(space, Sweep) else (c for _, c in space.cases())
        tasks = [make_task(overridden(space.job, choice)) for choice in choices]
        return cls(space, make_task, list({id(task.data): task for task in tasks}.values()))

    @property
    def work(self) -> Work:
        fingerprint = "".join(task.data.fingerprint() for task in self.tasks)
        settings = self.space.model_dump(mode="json")
        return Work(self.space.name, "space.yaml", settings, fingerprint, extensible=True)


def conduct(
    study: Study, out: "str | Place | None", say: Say, watch: Callable[[Trial], None]
) -> StudyResult:
    """Run the trials that the folder lacks, and sum all of them up."""
    space, work, job = study.space, study.work, study.tasks[0].job
    with ExitStack() as stack:
        folder = stack.enter_context(claim(work, out))
        cluster = join_cluster(stack, study.tasks[0], always=True)
        store = stack.enter_context(tracked(folder, job.experiment, say))
        from raynot.distributed.search import Search
        from raynot.distributed.tune import run_trials
        from raynot.tracking.tracker import Tracker

        work.begin(folder)
        parent = Tracker(store, folder, settings=flatten(work.settings))
        plan: Plan
        if isinstance(space, Sweep):
            plan = SweepPlan(space, folder, study.make_task, Search)
        else:
            plan = AblationPlan(space, folder, study.make_task)
        if done := sum(trial.is_done for trial in plan.trials.values()):
            say(f"Resuming {folder.path}: {done} of {plan.size} trials are done.")
        conductor = Conductor(plan, store, parent, watch)
        try:
            assert cluster is not None
            run_trials(cluster, space, job.cluster.workers, conductor)
            conductor.catch_up()
            summary = plan.conclude()
        except BaseException as error:
            conductor.abandon()
            hopeless = isinstance(error, Hopeless)
            outcome = Outcome("failed", str(error)) if hopeless else interrupted(error)
            result = close(plan, parent, outcome, Summary("", {}, ()))
            if not hopeless:
                raise
            return result
        return close(plan, parent, judged(plan), summary)


def judged(plan: Plan) -> Outcome:
    trials = plan.ended()
    kinds = ["stopped early" if trial.stopped_early else trial.status for trial in trials]
    tally = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(sorted(kinds)))
    if "finished" not in kinds:
        cause = trials[0].result.verdict if trials and trials[0].result else ""
        return Outcome("failed", f"No trial finished: {tally}. {cause}")
    if isinstance(plan, SweepPlan):
        if not plan.winners():
            return Outcome("failed", f"Of the trials, {tally}. No winner finished its reruns.")
        if (best := plan.ranking.of(plan.ranking.best(trials)[0])) and best.shortfall > 0:
            tally += ". None has the wanted diversity, so the winner is the nearest"
    return Outcome("finished", f"Of the trials, {tally}.")


def close(plan: Plan, parent: "Tracker", outcome: Outcome, summary: Summary) -> StudyResult:
    folder, rows = plan.folder, plan.rows()
    folder.write_table("trials.parquet", rows, ("trial", "status", "run_dir", "mlflow_run_id"))
    if summary.groups:
        folder.write_table("summary.parquet", summary.rows())
        folder.write("summary.md", summary.markdown())
        parent.tag("mlflow.note.content", summary.markdown())
    seconds = sum(trial.result.seconds for trial in plan.ended() if trial.result)
    result = Record(folder).result(outcome, parent.run_id)
    # The step grows with every run that is added, so that MLflow takes the new figures.
    runs = len(rows) + len(storage.children(folder.path / "reruns"))
    result = replace(result, step=runs, seconds=seconds, metrics=plan.headline())
    result.write()
    parent.close(result)
    return StudyResult(
        folder.path, result.status, result.verdict, parent.run_id, rows, summary, plan.winners()
    )


class Conductor:
    """Hands a plan's errands to Tune, and follows each as a run of its own."""

    def __init__(
        self, plan: Plan, store: "Store", parent: "Tracker", watch: Callable[[Trial], None]
    ) -> None:
        self.plan, self.store, self.parent, self.watch = plan, store, parent, watch
        self.stages = plan.stages()
        self.stage: Iterator[Errand] | None = iter(())
        self.running: dict[str, tuple[Errand, Follower]] = {}
        self.deaths: Counter[str] = Counter()
        self.lost: list[str] = []  # to go on from their checkpoints
        self.causes: list[str | None] = [None for trial in plan.ended() if trial.is_done]

    @property
    def is_over(self) -> bool:
        return self.stage is None

    def next(self) -> "Order | None":
        if self.lost:
            return self.order(self.lost.pop())
        while self.stage is not None:
            if errand := next(self.stage, None):
                return self.begin(errand)
            if self.running:
                break
            self.stage = next(self.stages, None)
        return None

    def begin(self, errand: Errand) -> "Order":
        trial, task, folder = errand.trial, errand.task, errand.trial.folder
        trial.result, trial.settings = None, dotted(task.job)
        trial.write()
        as_work(task, fingerprint="").begin(folder)
        tracker = None if errand.is_rerun else self.child(trial)
        self.running[str(folder.path)] = (errand, Follower(task.job, folder, tracker))
        return self.order(str(folder.path))

    def child(self, trial: Trial) -> "Tracker":
        from raynot.tracking.tracker import PARENT, Tracker

        tags = {PARENT: self.parent.id, "trial": str(trial.number), "label": trial.label}
        name = f"{trial.number:03} {trial.label}"
        return Tracker(self.store, trial.folder, name, trial.settings, tags)

    def catch_up(self) -> None:
        """Give MLflow the trials that it missed altogether, in an outage."""
        from raynot.tracking.store import PATIENCE_SECONDS

        self.store.finish(PATIENCE_SECONDS)
        for trial in self.plan.ended():
            if trial.result and trial.result.mlflow_run_id is None:
                tracker = self.child(trial)
                trial.result = replace(trial.result, mlflow_run_id=tracker.run_id)
                trial.result.write()
                tracker.log(trial.history)
                tracker.close(trial.result)

    def order(self, name: str) -> "Order":
        from raynot.distributed.runner import Order

        errand, _ = self.running[name]
        checkpoint, _ = errand.trial.folder.last_checkpoint()
        return Order(name, errand.task, checkpoint, self.plan.milestones(errand.task))

    def hear(self, name: str, reports: list[Report]) -> bool:
        errand, follower = self.running[name]
        behind = False
        for report in reports:
            follower.add(report)
            behind |= self.plan.stops(errand, report)
        if behind and follower.result is None:
            reason = "most trials with as good a diversity fitted clearly better by then"
            follower.close(Outcome("stopped", f"{STOPPED_EARLY}: {reason}."))
        if follower.result:
            self.end(name)
        return follower.result is None

    def lose(self, name: str) -> None:
        self.deaths[name] += 1
        if self.deaths[name] < DEATHS_TO_FAIL:
            self.lost.append(name)
            return
        lost = "Failed: the trial's process keeps dying. Is its node short of memory?"
        self.running[name][1].close(Outcome("failed", lost))
        self.end(name)

    def end(self, name: str) -> None:
        errand, follower = self.running.pop(name)
        trial, result = errand.trial, follower.result
        trial.result, trial.history = result, follower.record.history
        self.plan.learn(errand)
        self.watch(trial)
        assert result is not None
        self.causes.append(
            re.sub(r"\d+", "", result.verdict) if result.status == "failed" else None
        )
        if all(self.causes) and self.causes.count(self.causes[-1]) >= FAILURES_TO_GIVE_UP:
            raise Hopeless(f"Gave up, since every trial fails. {result.verdict}")

    def abandon(self) -> None:
        for errand, follower in self.running.values():
            follower.abandon(KeyboardInterrupt())
            errand.trial.result = follower.result
