"""An ablation: every case, on every seed."""

from collections.abc import Iterator

from raynot.config.space import Ablation
from raynot.run.folder import RunFolder
from raynot.study import figures
from raynot.study.plan import Errand, MakeTask, Plan
from raynot.study.summary import Summary, grouped


class AblationPlan(Plan):
    def __init__(self, ablation: Ablation, folder: RunFolder, make_task: MakeTask) -> None:
        super().__init__(ablation, folder, make_task)
        # The numbering of earlier starts holds, even if the arms have changed places since.
        cases = {trial.label: trial.choice for trial in self.trials.values()} | dict(
            ablation.cases()
        )
        self.ablation, self.cases = ablation, list(cases.items())

    @property
    def size(self) -> int:
        whole = len(self.cases) * self.ablation.seeds
        return min(whole, self.ablation.trials or whole)

    def stages(self) -> Iterator[Iterator[Errand]]:
        """Every case has its first seed before any has its second."""
        first, count = self.ablation.job.get("seed", 0), len(self.cases)
        yield (
            Errand(trial, self.task(trial, {"seed": (first + trial.number // count) % 2**32}))
            for trial in self.unfinished(lambda number: self.cases[number % count])
        )

    def conclude(self) -> Summary:
        trials, metrics = self.ended(), self.ablation.figure.metrics
        if self.finished():
            self.folder.write("figures/ablation.png", figures.draw_ablation(self.ablation, trials))
        columns = tuple(name for metric in metrics for name in (metric, f"exact/{metric}"))
        title = "Mean ± standard deviation over seeds, on the test rows"
        return Summary(title, grouped(trials, lambda trial: trial.label), columns)
