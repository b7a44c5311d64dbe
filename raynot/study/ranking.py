"""Which trials are better. The maximin loss has no part in it."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from raynot.config.space import Sweep
from raynot.evaluation.features import Unavailable, feature_network
from raynot.run.build import Task
from raynot.study.trial import Trial

# Shares of the budget that is left once the cost has settled, at which a trial may be stopped.
RUNGS = (0.1, 0.5)
FEWEST_RIVALS = 3


class Score(NamedTuple):
    """Lower is better in both."""

    fit: float
    shortfall: float


@dataclass(frozen=True)
class Ranking:
    """γ defines the problem, so fit alone would only find the γ that is easiest to train."""

    sweep: Sweep
    fit: str = "energy_distance"

    @classmethod
    def of_task(cls, sweep: Sweep, task: Task) -> "Ranking":
        """Images are ranked on a network's features, if it can be had."""
        if task.data.is_images and task.job.evaluation.network != "none":
            with suppress(Unavailable):
                feature_network(task.job.evaluation.network)
                return cls(sweep, "frechet_distance")
        return cls(sweep)

    @property
    def is_front(self) -> bool:
        return self.sweep.varies_the_problem and self.sweep.wanted.diversity is None

    @property
    def objectives(self) -> dict[str, str]:
        """Optuna's names and directions."""
        if self.sweep.wanted.diversity is not None:
            return {self.fit: "min", "diversity_miss": "min"}
        return {self.fit: "min"} | ({"diversity": "max"} if self.is_front else {})

    def score(self, fit: float, diversity: float) -> Score:
        wanted = self.sweep.wanted
        if wanted.diversity is not None:
            return Score(fit, max(0.0, abs(diversity - wanted.diversity) - wanted.tolerance))
        return Score(fit, -diversity if self.is_front else 0.0)

    def of(self, trial: Trial) -> Score | None:
        """Only a finished trial has a score, and so only such a one can win."""
        if trial.status != "finished":
            return None
        score = self.score(trial.metrics.get(self.fit, math.nan), trial.metrics["diversity"])
        return score if all(map(math.isfinite, score)) else None

    def values(self, trial: Trial) -> dict[str, float] | None:
        if (score := self.of(trial)) is None:
            return None
        known = trial.metrics | {"diversity_miss": score.shortfall}
        return {name: known[name] for name in self.objectives}

    def best(self, trials: list[Trial]) -> list[Trial]:
        """The Pareto front, from the most diverse to the best fit; or else the one best trial."""
        scored = [(score, trial) for trial in trials if (score := self.of(trial))]
        front, best_fit = [], math.inf
        for score, trial in sorted(scored, key=lambda pair: (pair[0].shortfall, pair[0].fit)):
            if score.fit < best_fit:
                front.append(trial)
                best_fit = score.fit
        return front if self.is_front else front[:1]

    def winners(self, trials: list[Trial]) -> list[Trial]:
        """As many as asked, spread along the front. The best fit is always the first."""
        front = self.best(trials)[::-1]
        count = min(len(front), self.sweep.winners)
        return [front[round(place)] for place in np.linspace(0, len(front) - 1, count)]


@dataclass
class EarlyStopping:
    """The median rule among rivals: the trials that got this far with as good a diversity.

    A trial is never stopped for losing to ones that solve an easier problem.
    """

    seen: dict[int, dict[int, Score]] = field(default_factory=lambda: defaultdict(dict))

    def stops(self, trial: int, rung: int, score: Score, noise: float) -> bool:
        if trial in self.seen[rung]:
            return False
        rivals = [other for other in self.seen[rung].values() if other.shortfall <= score.shortfall]
        self.seen[rung][trial] = score
        clearly_better = sum(rival.fit + noise < score.fit for rival in rivals)
        return len(rivals) >= FEWEST_RIVALS and clearly_better > len(rivals) / 2


def rung_at(progress: float, settled_at: float) -> int:
    """How many rungs lie behind. None do until any ramp of γ is over, nor at the end."""
    if progress == 1:
        return 0
    return sum(progress >= settled_at + share * (1 - settled_at) for share in RUNGS)
