"""A sweep: the trials that a search proposes, and then its winners again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from raynot import storage
from raynot.config.dotted import Settings
from raynot.config.job import SolverSettings
from raynot.config.resolve import resolve
from raynot.config.space import Sweep, describe, overridden
from raynot.run.build import Task
from raynot.run.folder import Row, RunFolder
from raynot.run.loop import earliest_kept
from raynot.run.report import DISTANCE, DIVERSITY, Report
from raynot.run.result import Result
from raynot.run.validation import validation_noise
from raynot.study import figures
from raynot.study.plan import Errand, MakeTask, Plan
from raynot.study.ranking import RUNGS, EarlyStopping, Ranking, rung_at
from raynot.study.summary import Summary, estimate
from raynot.study.trial import Trial

RERUN_METRICS = (
    "frechet_distance",
    "energy_distance",
    "baseline/floor",
    "diversity",
    "transport_cost",
    "objective",
)


class Proposer(Protocol):
    def ask(self, number: int) -> Settings: ...
    def tell(self, trial: Trial) -> None: ...
    def export(self, path: Path, trials: list[Trial]) -> dict[str, dict[str, float]]: ...


class SweepPlan(Plan):
    def __init__(
        self,
        sweep: Sweep,
        folder: RunFolder,
        make_task: MakeTask,
        make_search: Callable[[Ranking, list[Trial]], Proposer],
    ) -> None:
        super().__init__(sweep, folder, make_task)
        first = make_task(overridden(sweep.job, next(sweep.corners())))
        self.sweep, self.ranking, self.stopping = (
            sweep,
            Ranking.of_task(sweep, first),
            EarlyStopping(),
        )
        self.search = make_search(self.ranking, list(self.trials.values()))
        self.own_map = first.networks.map if first.networks else None
        self.reruns: dict[int, list[Trial]] = {}
        self.searched, self.noise = first.data.without_test_rows(), validation_noise(first.data)
        for trial in self.trials.values():
            for row in trial.history if trial.is_done else ():
                self.judge(trial, row["progress"], row)

    @property
    def size(self) -> int:
        return self.sweep.trials

    def stages(self) -> Iterator[Iterator[Errand]]:
        def choose(number: int) -> tuple[str, Settings]:
            return describe(choice := self.search.ask(number)), choice

        yield (
            Errand(trial, replace(self.fair_task(trial, {}), data=self.searched, brief=True))
            for trial in self.unfinished(choose)
        )
        yield (e for winner in self.ranking.winners(self.ended()) for e in self.rerun(winner))

    def fair_task(self, trial: Trial, changes: Settings) -> Task:
        """Every trial gets the same number of updates, whatever its inner steps and its cost.

        A step is `inner_steps` updates of the map and one of the potential.
        """
        job = self.sweep.job
        if "solver.inner_steps" in trial.choice and "solver.method" not in job | trial.choice:
            changes = changes | {"solver.method": "maximin"}
        if self.updates and "solver.steps" not in trial.choice:
            inner = self.solver_of(trial.choice).inner_steps
            changes = changes | {"solver.steps": max(1, round(self.updates / (inner + 1)))}
        return self.task(trial, changes)

    def solver_of(self, choice: Settings) -> SolverSettings:
        data = self.searched
        return resolve(overridden(self.sweep.job, choice), data.shape, data.rows).solver

    @cached_property
    def updates(self) -> int | None:
        """Those of the search's first corner, at the base job's inner steps."""
        corner = next(self.sweep.corners())
        base = self.solver_of({k: v for k, v in corner.items() if k != "solver.inner_steps"})
        return base.steps * (base.inner_steps + 1) if base.steps else None

    def rerun(self, winner: Trial) -> Iterator[Errand]:
        """On fresh seeds, and scored on the test rows, which the search never saw."""
        self.reruns[winner.number] = []
        for offset in range(1, self.sweep.reruns + 1):
            seed = (winner.settings["seed"] + offset) % 2**32
            folder = RunFolder(self.folder.path / "reruns" / f"{winner.number:03}-seed-{seed}")
            again = Trial.read(folder) or Trial(folder, winner.number, winner.label, winner.choice)
            self.reruns[winner.number].append(again)
            if not again.is_done:
                yield Errand(again, self.fair_task(again, {"seed": seed}), is_rerun=True)

    def milestones(self, task: Task) -> tuple[float, ...]:
        settled = earliest_kept(task.job.solver)
        stoppable = task.brief and self.sweep.early_stopping
        return tuple(settled + share * (1 - settled) for share in RUNGS) if stoppable else ()

    def stops(self, errand: Errand, report: Report) -> bool:
        stoppable = self.sweep.early_stopping and not errand.is_rerun
        return stoppable and self.judge(errand.trial, report.progress, report.metrics)

    def judge(self, trial: Trial, progress: float, metrics: dict[str, float]) -> bool:
        if DISTANCE not in metrics:
            return False
        score = self.ranking.score(metrics[DISTANCE], metrics[DIVERSITY])
        rung = rung_at(progress, trial.settled_at)
        return rung > 0 and self.stopping.stops(trial.number, rung, score, self.noise)

    def learn(self, errand: Errand) -> None:
        if not errand.is_rerun:
            self.search.tell(errand.trial)

    def first_reruns(self) -> dict[int, Result]:
        """Not the best rerun: to choose among them would spend the test rows."""
        return {
            number: finished[0]
            for number, runs in self.reruns.items()
            if (finished := [run.result for run in runs if run.result and run.status == "finished"])
        }

    def winners(self) -> list[Result]:
        return [replace(result, own_map=self.own_map) for result in self.first_reruns().values()]

    def rows(self) -> list[Row]:
        best = [trial.number for trial in self.ranking.best(self.ended())]
        return [
            row | {"best": row["trial"] in best, "winner": row["trial"] in self.first_reruns()}
            for row in super().rows()
        ]

    def headline(self) -> dict[str, float]:
        first = next(iter(self.reruns.values()), [])
        found = {
            f"winner/{name}": estimate(first, name) for name in (self.ranking.fit, "diversity")
        }
        return super().headline() | {name: e.mean for name, e in found.items() if e}

    def conclude(self) -> Summary:
        trials, folder = self.ended(), self.folder
        with storage.replacing(folder.path / "optuna.db") as path:
            importances = self.search.export(path, trials)
        if importances:
            folder.write("figures/importances.png", figures.draw_importances(importances))
        if best := self.ranking.best(trials):
            winners = self.ranking.winners(trials)
            folder.write(
                "figures/front.png", figures.draw_front(trials, best, winners, self.ranking.fit)
            )
        storage.remove(folder.path / "winners")  # Only copies: the reruns stay.
        for number, result in self.first_reruns().items():
            for name in ("job.yaml", "model", "figures"):
                storage.copy(result.folder / name, folder.path / "winners" / f"{number:03}" / name)
        groups = {f"trial {n}: {runs[0].label}": runs for n, runs in self.reruns.items()}
        title = "The winners, run again on fresh seeds and scored on rows that the search never saw"
        return Summary(title, groups, RERUN_METRICS)
