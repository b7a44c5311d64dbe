"""The one training loop. It yields reports, and knows nothing of who reads them."""

import copy
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Literal

import torch

from raynot.config.job import SolverSettings
from raynot.core.extensions import StochasticKantorovichGame
from raynot.core.games import ANNEALED_BY, Game
from raynot.core.team import Team
from raynot.core.transport import Transport
from raynot.data.dataset import Dataset, tensor
from raynot.evaluation.assess import Assessment, assess
from raynot.evaluation.distance import MOST_ROWS
from raynot.evaluation.pictures import draw_history, draw_transport
from raynot.run.build import Task, build_solver
from raynot.run.folder import RunFolder
from raynot.run.model import Model
from raynot.run.validation import Keeper, Validator

Status = Literal["finished", "diverged", "stopped", "failed"]

CHECKS = 25
SETTLING = 0.2
STEPS_PER_CLOCK_READING = 5
SECONDS_PER_TICK = 1.0
MOST_SETBACKS = 4
CAUTION_PER_SETBACK = 0.25


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str
    kept_step: int | None = None
    assessment: Assessment | None = None


@dataclass(frozen=True)
class Report:
    """News from training. The last one has an `outcome`."""

    step: int
    progress: float
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    note: str | None = None
    outcome: Outcome | None = None


def train(task: Task, folder: RunFolder, team: Team) -> Generator[Report]:
    """Train to the end of the budget. The team's leader then saves and judges the model."""
    solver, settings = build_solver(task, team), task.job.solver
    validator = Validator(solver, task.data)
    keeper = Keeper.suited_to(validator, task.data)
    kept, last_good = solver.averaged, solver.snapshot()
    history: dict[int, float] = {}
    step = setbacks = 0  # `step` only grows, while `solver.steps` goes back after a blow-up.
    seconds = progress = next_check = next_tick = 0.0
    started = time.monotonic()

    while True:
        if progress >= next_check:
            if (scores := validator.scores()) is None:
                setbacks += 1
                solver.restore(last_good)
                progress = spent(settings, solver.steps, seconds)
                if setbacks > MOST_SETBACKS or step == 0 or progress == 1:
                    yield Report(step, progress, seconds, outcome=diverged(step, setbacks))
                    return
                note = f"Blew up by step {step}; going back, with a quarter of the learning rate."
                yield Report(step, progress, seconds, {"setbacks": setbacks}, note)
            else:
                last_good = solver.snapshot()
                history[step] = scores["validation/energy_distance"]
                if progress >= earliest_kept(settings) and keeper.accepts(step, history[step]):
                    kept = copy.deepcopy(solver.averaged)
                    if team.leads:
                        folder.save_checkpoint(as_model(task, kept))
                yield Report(step, progress, seconds, scores)
                if progress == 1:
                    break
            next_check = min(1.0, (int(progress * CHECKS + 1e-9) + 1) / CHECKS)
        elif seconds >= next_tick:
            next_tick = seconds + SECONDS_PER_TICK
            yield Report(step, progress, seconds)

        solver.step(progress, caution=CAUTION_PER_SETBACK**setbacks)
        step += 1
        if step % STEPS_PER_CLOCK_READING == 0:
            seconds = team.agree(time.monotonic() - started)
        progress = spent(settings, solver.steps, seconds)

    if team.leads:
        seconds = time.monotonic() - started
        assessment = conclude(task, folder, kept)
        draw_history(folder.figure("history"), history, keeper.step, 2 * validator.noise)
        outcome = Outcome(
            "finished", verdict(assessment, keeper.step, step), keeper.step, assessment
        )
        yield Report(step, 1.0, seconds, outcome=outcome)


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


def as_model(task: Task, game: Game) -> Model:
    transport = Transport(game.maps, game.noise, task.data.scaling, task.data.fit.linear_map)
    return Model(transport, task.job, task.data.columns)


@torch.no_grad()
def conclude(task: Task, folder: RunFolder, game: Game) -> Assessment:
    """Judge on the test rows, which nothing has seen until now, and publish the model."""
    data, model = task.data, as_model(task, game)
    x = data.scaling.restore_source(tensor(data.source.test))
    y = data.scaling.restore_target(tensor(data.target.test))
    problem, terms = task.job.problem, task.job.cost.terms()
    answer = problem.answer(terms, x[:MOST_ROWS].numpy()) if problem and terms else None
    assessment = assess(model.transport, task.cost, x, y, answer)
    if isinstance(game, StochasticKantorovichGame):
        assessment.metrics["dual_estimate"] = dual_estimate(game, data)
    folder.publish_checkpoint()
    draw_transport(folder.figure("transport"), model.transport, x, y, data.columns, answer)
    return assessment


def dual_estimate(game: StochasticKantorovichGame, data: Dataset) -> float:
    device = next(game.parameters()).device
    x, y = (tensor(side.test).to(device) for side in (data.source, data.target))
    z = game.sample_noise(len(x), torch.Generator(device).manual_seed(0))
    shift = 0.5 * (data.scaling.source_mean - data.scaling.target_mean).square().sum()
    return data.scaling.scale**2 * float(game.dual_estimate(x, y, z)) + float(shift)


def verdict(assessment: Assessment, kept_step: int, last_step: int) -> str:
    if kept_step == last_step:
        return assessment.verdict
    kept = "the untrained start" if kept_step == 0 else f"step {kept_step}"
    return f"{assessment.verdict} Kept {kept}, since later steps did worse on the validation rows."


def diverged(step: int, setbacks: int) -> Outcome:
    return Outcome(
        "diverged",
        f"Training diverged at step {step} (blow-ups: {setbacks}), and left no model. "
        "Lower solver.learning_rate, or look for extreme values in the data.",
    )
