"""Which trials a study runs, in what order, and what it makes of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from raynot.config.dotted import Settings
from raynot.config.space import Space, overridden
from raynot.run.build import Task
from raynot.run.folder import Row, RunFolder
from raynot.run.report import BEST_DISTANCE, Report
from raynot.run.result import Result
from raynot.study.summary import Summary
from raynot.study.trial import Trial, read_trials

MakeTask = Callable[[Settings], Task]


@dataclass(frozen=True)
class Errand:
    """A trial to run. A rerun of a winner is no trial of the study's, and gets no MLflow run."""

    trial: Trial
    task: Task
    is_rerun: bool = False


class Plan:
    def __init__(self, space: Space, folder: RunFolder, make_task: MakeTask) -> None:
        self.space, self.folder, self.make_task = space, folder, make_task
        self.trials = {trial.number: trial for trial in read_trials(folder.path / "trials")}

    @property
    def size(self) -> int:
        """How many trials there are to be."""
        raise NotImplementedError

    def stages(self) -> Iterator[Iterator[Errand]]:
        """Each stage begins when the one before has ended."""
        raise NotImplementedError

    def conclude(self) -> Summary:
        """Write the study's own files."""
        raise NotImplementedError

    def milestones(self, task: Task) -> tuple[float, ...]:
        return ()

    def stops(self, errand: Errand, report: Report) -> bool:
        return False

    def learn(self, errand: Errand) -> None:
        """The errand's trial has ended."""

    def winners(self) -> list[Result]:
        return []

    def unfinished(self, choose: Callable[[int], tuple[str, Settings]]) -> Iterator[Trial]:
        for number in range(self.size):
            if number not in self.trials:
                folder = RunFolder(self.folder.path / "trials" / f"{number:03}")
                self.trials[number] = Trial(folder, number, *choose(number))
            if not self.trials[number].is_done:
                yield self.trials[number]

    def ended(self) -> list[Trial]:
        return [trial for _, trial in sorted(self.trials.items()) if trial.result]

    def rows(self) -> list[Row]:
        return [trial.row() for trial in self.ended()]

    def headline(self) -> dict[str, float]:
        """The metrics of the study's own MLflow run."""
        bests = (trial.history[-1].get(BEST_DISTANCE) for trial in self.finished())
        best = [value for value in bests if value is not None]
        return {"finished_trials": len(self.finished())} | (
            {BEST_DISTANCE: min(best)} if best else {}
        )

    def finished(self) -> list[Trial]:
        return [trial for trial in self.ended() if trial.status == "finished"]

    def task(self, trial: Trial, changes: Settings) -> Task:
        named = {"name": f"{self.space.name}-{trial.number:03}"}
        return self.make_task(overridden(self.space.job, trial.choice) | changes | named)
