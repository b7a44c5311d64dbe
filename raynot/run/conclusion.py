"""The end of a run: the kept state is judged on the test rows, drawn and saved."""

import torch

from raynot.core.extensions import StochasticKantorovichGame
from raynot.core.games import Game
from raynot.core.transport import Transport
from raynot.data.dataset import Dataset, tensor
from raynot.evaluation.assess import Assessment, assess, enough
from raynot.evaluation.distance import MOST_ROWS
from raynot.evaluation.gallery import draw_beside_targets, draw_draws
from raynot.run.build import Task
from raynot.run.model import Model


def as_model(task: Task, game: Game) -> Model:
    data = task.data
    transport = Transport(
        game.maps, game.noise, data.scaling, data.fit.linear_map if data.fit else None
    )
    return Model(transport, task.job, data.columns, data.steps)


@torch.no_grad()
def conclude(
    task: Task, game: Game, distances: dict[int, float], kept_step: int, floor: float
) -> tuple[Assessment, dict[str, bytes]]:
    """The scores, and the files of the model and its pictures."""
    data, model = task.data, as_model(task, game)
    x = data.scaling.restore_source(tensor(data.source.test))
    y = data.scaling.restore_target(tensor(data.target.test))
    problem, terms = task.job.problem, task.job.cost.terms()
    answer = None
    if problem and terms and not task.brief:
        answer = problem.answer(terms, x[:MOST_ROWS].numpy())
    assessment = assess(model.transport, task.cost, x, y, answer, task.job.evaluation.network)
    if isinstance(game, StochasticKantorovichGame):
        assessment.metrics["dual_estimate"] = dual_estimate(game, data)
    files = model.files("model")
    if task.brief:
        return assessment, files
    from raynot.evaluation.pictures import draw_history, draw_transport  # Slow to import.

    if data.is_images:
        files["figures/transport.png"] = draw_beside_targets(model.transport, x, y)
        files["figures/draws.png"] = draw_draws(model.transport, x)
    else:
        names = (
            data.columns
            if data.steps.axes is None
            else [f"component {n + 1}" for n in range(data.dim)]
        )
        files["figures/transport.png"] = draw_transport(model.transport, x, y, names, answer)
    return assessment, files | {"figures/history.png": draw_history(distances, kept_step, floor)}


def dual_estimate(game: StochasticKantorovichGame, data: Dataset) -> float:
    device = next(game.parameters()).device
    x, y = (enough(tensor(side.test)).to(device) for side in (data.source, data.target))
    z = game.sample_noise(len(x), torch.Generator(device).manual_seed(0))
    shift = 0.5 * (data.scaling.source_mean - data.scaling.target_mean).square().sum()
    return data.scaling.scale**2 * float(game.dual_estimate(x, y, z)) + float(shift)


def verdict(assessment: Assessment, kept_step: int, last_step: int) -> str:
    if kept_step == last_step:
        return assessment.verdict
    kept = "the untrained start" if kept_step == 0 else f"step {kept_step}"
    return f"{assessment.verdict} Kept {kept}, since later steps did worse on the validation rows."
