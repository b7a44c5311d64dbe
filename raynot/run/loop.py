"""The one training loop. It yields reports, and knows nothing of who reads them."""

import copy
import io
import time
from collections.abc import Generator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from raynot.config.job import SolverSettings
from raynot.core.games import ANNEALED_BY
from raynot.core.team import Team
from raynot.run.build import Task, build_solver
from raynot.run.conclusion import as_model, conclude, verdict
from raynot.run.report import BEST_DISTANCE, DISTANCE, PROGRESS, Outcome, Report
from raynot.run.validation import Keeper, Validator

CHECKS = 25
SETTLING = 0.2
STEPS_PER_CLOCK_READING = 5
SECONDS_PER_TICK = 1.0
MOST_SETBACKS = 4
CAUTION_PER_SETBACK = 0.25


def train(task: Task, team: Team, checkpoint: bytes | None = None) -> Generator[Report]:
    """Train to the end of the budget. The team's leader then judges the model."""
    training = Training(task, team)
    if checkpoint:
        training.load(checkpoint)
        workers = f" with {team.size} worker{'s' * (team.size > 1)}"
        yield training.report(
            note=f"Resuming from the checkpoint at step {training.at.step}{workers}."
        )
    at, interval = training.at, task.job.checkpoints.every_seconds
    started = time.monotonic() - at.seconds
    next_tick, next_save = at.seconds, at.seconds + interval

    while True:
        if at.progress >= at.next_check:
            yield (report := training.check())
            if report.outcome:
                return
            if at.progress == 1:
                break
        elif at.seconds >= next_save:
            next_save = at.seconds + interval
            yield training.save()
        elif at.seconds >= next_tick:
            next_tick = at.seconds + SECONDS_PER_TICK
            yield training.report()

        training.solver.step(at.progress, caution=CAUTION_PER_SETBACK**at.setbacks)
        at.step += 1
        if at.step % STEPS_PER_CLOCK_READING == 0:
            at.seconds = team.agree(time.monotonic() - started)
        at.progress = spent(task.job.solver, training.solver.steps, at.seconds)

    at.seconds = time.monotonic() - started
    if not task.brief:
        yield training.save()
    if team.leads:
        yield replace(training.conclude(), seconds=time.monotonic() - started)


@dataclass
class Position:
    """How far a run has come. `step` only grows, while `Solver.steps` goes back after a blow-up."""

    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    next_check: float = 0.0
    setbacks: int = 0
    distances: dict[int, float] = field(default_factory=dict)


class Training:
    """The state of a run, all of which goes into a checkpoint."""

    def __init__(self, task: Task, team: Team) -> None:
        self.task, self.team = task, team
        self.solver = build_solver(task, team)
        self.validator = Validator(self.solver, task.data)
        self.keeper = Keeper.suited_to(self.validator, task.data)
        self.kept = copy.deepcopy(self.solver.averaged)
        self.last_good = self.solver.snapshot()
        self.at = Position()

    def report(self, **news: Any) -> Report:
        return Report(self.at.step, self.at.progress, self.at.seconds, **news)

    def check(self) -> Report:
        at, scores = self.at, self.validator.scores()
        report = self.advance(scores) if scores else self.retreat()
        at.next_check = min(1.0, (int(at.progress * CHECKS + 1e-9) + 1) / CHECKS)
        return report

    def advance(self, scores: dict[str, float]) -> Report:
        at = self.at
        self.last_good = self.solver.snapshot()
        at.distances[at.step] = scores[DISTANCE]
        settled = at.progress >= earliest_kept(self.task.job.solver)
        if settled and self.keeper.accepts(at.step, scores[DISTANCE]):
            self.kept.load_state_dict(self.solver.averaged.state_dict())
        best = self.keeper.best if settled else scores[DISTANCE]
        drawn = self.task.data.is_images and self.team.leads and not self.task.brief
        files = {f"{PROGRESS}/{at.step:09}.png": self.validator.picture()} if drawn else {}
        return self.report(metrics=scores | {BEST_DISTANCE: best}, files=files)

    def retreat(self) -> Report:
        at = self.at
        at.setbacks += 1
        self.solver.restore(self.last_good)
        at.progress = spent(self.task.job.solver, self.solver.steps, at.seconds)
        if at.setbacks > MOST_SETBACKS or at.step == 0 or at.progress == 1:
            return self.report(outcome=diverged(at.step, at.setbacks))
        note = f"Blew up by step {at.step}; going back, with a quarter of the learning rate."
        return self.report(metrics={"setbacks": at.setbacks}, note=note)

    def save(self) -> Report:
        """A checkpoint, and the model kept so far. Workers hold equal states, so one saves."""
        if not self.team.leads:
            return self.report()
        state = {
            "position": asdict(self.at),
            "keeper": asdict(self.keeper),
            "solver": self.solver.snapshot(),
            "generator": (self.team.device.type, self.solver.generator.get_state()),
            "last_good": self.last_good,
            "kept": self.kept.state_dict(),
        }
        torch.save(state, buffer := io.BytesIO())
        best = as_model(self.task, self.kept if self.keeper.step >= 0 else self.solver.averaged)
        return self.report(checkpoint=buffer.getvalue(), files=best.files("checkpoints/best"))

    def load(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), self.team.device, weights_only=True)
        self.at, self.keeper = Position(**state["position"]), Keeper(**state["keeper"])
        self.solver.restore(state["solver"])
        self.last_good = state["last_good"]
        self.kept.load_state_dict(state["kept"])
        device, randomness = state["generator"]
        if device == self.team.device.type:
            self.solver.generator.set_state(randomness.cpu())
        else:  # CPUs and GPUs have different generators.
            self.solver.generator.manual_seed(self.task.job.seed + self.at.step)

    def conclude(self) -> Report:
        kept_step, floor = self.keeper.step, 2 * self.validator.noise
        assessment, files = conclude(self.task, self.kept, self.at.distances, kept_step, floor)
        message = verdict(assessment, kept_step, self.at.step)
        return self.report(outcome=Outcome("finished", message, kept_step, assessment), files=files)


def spent(settings: SolverSettings, steps: int, seconds: float) -> float:
    """The share of the budget that is used, by whichever of steps and time runs out first."""
    of_steps = steps / settings.steps if settings.steps else 0.0
    of_time = seconds / settings.max_seconds if settings.max_seconds else 0.0
    return min(1.0, max(of_steps, of_time))


def earliest_kept(settings: SolverSettings) -> float:
    """The progress from which a state may be kept.

    The linear start answers the strong quadratic problem as well as a Gaussian fit can. For any
    other cost, a state may fit the target well before it answers the problem that was asked.
    """
    if settings.method == "expectile":
        return 0.0
    annealed = ANNEALED_BY if settings.anneal else 0.0
    return min(1.0, max(annealed, settings.ramp_start + settings.ramp) + SETTLING)


def diverged(step: int, setbacks: int) -> Outcome:
    return Outcome(
        "diverged",
        f"Training diverged at step {step} (blow-ups: {setbacks}), and left no model. "
        "Lower solver.learning_rate, or look for extreme values in the data.",
    )
