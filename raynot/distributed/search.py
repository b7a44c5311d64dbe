"""Optuna: proposes a sweep's trials through Tune's OptunaSearch, and keeps the study."""

import json
import warnings
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from ray.tune.search.optuna import OptunaSearch
from sqlalchemy import URL

from raynot.config.dotted import Settings
from raynot.config.space import Range
from raynot.study.ranking import Ranking
from raynot.study.trial import Trial

DIRECTIONS = {"min": StudyDirection.MINIMIZE, "max": StudyDirection.MAXIMIZE}


class Search:
    """The study lives in memory, and is rebuilt from the trials' folders at each start.

    Tune's own snapshots, and a study on disk, can each be ahead of the other after a kill.
    """

    def __init__(self, ranking: Ranking, earlier: list[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.ranking, self.sweep = ranking, ranking.sweep
        self.space = {key: self.distribution(key) for key in self.sweep.search}
        storage = optuna.storages.InMemoryStorage()
        done = [trial for trial in earlier if trial.is_done]
        self.memory = self.study(storage, done, TrialState.PRUNED)
        self.searcher = OptunaSearch(
            self.space,
            list(ranking.objectives),
            list(ranking.objectives.values()),
            study_name=self.sweep.name,
            storage=storage,
            # A resumed sweep must not draw its first points again.
            seed=(self.sweep.seed * 10_007 + len(earlier)) % 2**32,
        )
        self.asked: set[int] = set()

    def distribution(self, key: str) -> BaseDistribution:
        values = self.sweep.search[key]
        if not isinstance(values, Range):
            return CategoricalDistribution([as_parameter(value) for value in values])
        if self.sweep.is_whole(key):
            return IntDistribution(int(values.low), int(values.high), log=values.log)
        return FloatDistribution(values.low, values.high, log=values.log)

    def ask(self, number: int) -> Settings:
        self.asked.add(number)
        proposed = self.searcher.suggest(str(number)) or {}
        return {key: self.as_setting(key, proposed[key]) for key in self.space}

    def as_setting(self, key: str, parameter: Any) -> Any:
        values = self.sweep.search[key]
        if isinstance(values, Range):
            return parameter
        return next(value for value in values if as_parameter(value) == parameter)

    def tell(self, trial: Trial) -> None:
        """A trial without values counts as pruned, which steers the search away from it."""
        if trial.number in self.asked:
            values, failed = self.ranking.values(trial), trial.status == "failed"
            self.searcher.on_trial_complete(str(trial.number), values, error=failed)
        else:  # An earlier start proposed it.
            self.memory.add_trial(self.frozen(trial, TrialState.PRUNED))

    def study(self, storage: Any, trials: list[Trial], diverged: TrialState) -> optuna.Study:
        directions = [DIRECTIONS[mode] for mode in self.ranking.objectives.values()]
        study = optuna.create_study(
            storage=storage, study_name=self.sweep.name, directions=directions
        )
        study.add_trials(self.frozen(trial, diverged) for trial in trials)
        return study

    def frozen(self, trial: Trial, diverged: TrialState) -> FrozenTrial:
        values = self.ranking.values(trial)
        unscored = diverged if trial.status == "diverged" else TrialState.FAIL
        unscored = TrialState.PRUNED if trial.stopped_early else unscored
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if values else unscored,
            values=list(values.values()) if values else None,
            params={key: as_parameter(value) for key, value in trial.choice.items()},
            distributions=self.space,
            user_attrs={"status": trial.status, "run_dir": str(trial.folder.path)},
        )

    def export(self, path: Path, trials: list[Trial]) -> dict[str, dict[str, float]]:
        """Write the study as SQLite, and return how much each setting matters to each objective."""
        url = URL.create("sqlite", database=str(path)).render_as_string()
        storage = optuna.storages.RDBStorage(url)
        study = self.study(storage, trials, TrialState.FAIL)
        with warnings.catch_warnings(action="ignore"):  # Optuna calls these two experimental.
            study.set_metric_names(list(self.ranking.objectives))
            complete = study.get_trials(states=[TrialState.COMPLETE])
            objectives = enumerate(self.ranking.objectives.items()) if len(complete) > 2 else ()
            found = {name: importances(study, index, mode) for index, (name, mode) in objectives}
        storage.remove_session()
        storage.engine.dispose()
        return found


def importances(study: optuna.Study, objective: int, mode: str) -> dict[str, float]:
    sign = 1 if mode == "min" else -1
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
    return optuna.importance.get_param_importances(
        study, evaluator=evaluator, target=lambda trial: sign * trial.values[objective]
    )


def as_parameter(value: Any) -> Any:
    """Optuna's choices must be plain values."""
    return json.dumps(value) if isinstance(value, list | dict) else value
