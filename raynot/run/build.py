"""From a task to its game and solver."""

import copy
from dataclasses import dataclass, fields

import torch

from raynot.config.job import Job
from raynot.core.costs import Cost, EntropicCost, TwoSidedCost
from raynot.core.extensions import EntropicGame, StochasticKantorovichGame
from raynot.core.games import ExpectileGame, Game, Marginal, MaximinGame, Penalty, Rules
from raynot.core.gaussian import GaussianFit
from raynot.core.noise import Noise
from raynot.core.pool import Pool
from raynot.core.precision import pick_dtype
from raynot.core.solver import Recipe, Solver
from raynot.core.team import Team
from raynot.data.dataset import Dataset
from raynot.errors import InputError
from raynot.nets.mlp import Trunk
from raynot.run.networks import Networks, build_maps, build_potential, build_trunk

PROBE_ROWS = 1024


@dataclass(frozen=True)
class Task:
    """All that a worker needs to train."""

    job: Job
    data: Dataset
    cost: Cost
    networks: Networks | None = None
    brief: bool = False  # one of a search's many trials, which ends with its scores and no more


def pick_device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise InputError("cluster.device is cuda, but torch finds no GPU.")
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


def build_game(task: Task, trunk: Trunk, x: Pool, y: Pool, device: torch.device) -> Game:
    job, cost, solver, own = task.job, task.cost, task.job.solver, task.networks
    shape, fit, scaling = task.data.shape, task.data.fit, task.data.scaling

    def marginal(rows: Pool, fit: GaussianFit | None, *gammas: float) -> Marginal:
        """What holds a map to the target of `fit`."""
        if own:
            potential = copy.deepcopy(own.potential)
        else:
            potential = build_potential(job, cost, shape, fit, trunk, (gammas[0], gammas[1]))
        penalty = Penalty(solver.marginal_weight, solver.marginal_growth, solver.marginal_detail)
        return Marginal(potential, penalty, rows, fit.target_std if fit else torch.ones(shape))

    maps = build_maps(job, shape, fit, trunk, own.map if own else None)
    if fit and solver.method == "expectile":
        return ExpectileGame(maps, solver.expectile_weight / float(fit.variances.mean()))
    probes = [pool.first(min(PROBE_ROWS, task.data.rows), device) for pool in (x, y)]
    rules = Rules(
        Noise(**job.noise.model_dump()),
        solver.draws,
        scaling.shrink_cost(cost, *probes),
        scaling.shrink_cost(Cost(cost.ground, 0.0, cost.spread), *probes),
        solver.inner_steps,
        solver.potential_pace,
        solver.anneal,
        solver.expectile_weight / task.data.dim,
    )
    if fit and isinstance(cost, TwoSidedCost):
        source = marginal(x, fit.reversed(), cost.source_gamma, cost.gamma)
        target = marginal(y, fit, cost.gamma, cost.source_gamma)
        return StochasticKantorovichGame(maps, target, rules, cost, source)
    if fit and isinstance(cost, EntropicCost):
        epsilon = cost.epsilon / scaling.scale**2
        target = marginal(y, fit.blurred(epsilon), cost.gamma, 0.0)
        return EntropicGame(maps, target, rules, epsilon, fit.target_whitening)
    return MaximinGame(maps, marginal(y, fit, cost.gamma, 0.0), rules)


def build_solver(task: Task, team: Team) -> Solver:
    job, device = task.job, team.device
    x, y = task.data.source.pool(device), task.data.target.pool(device)
    trunk = build_trunk(job.networks, pick_dtype(job.solver.precision, device))
    # Every worker starts from the same weights, and the caller's own random stream is left alone.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.seed)
        game = build_game(task, trunk, x, y, device).to(device).train()
    if task.data.is_images:
        game.to(memory_format=torch.channels_last)
    recipe = Recipe(**{field.name: getattr(job.solver, field.name) for field in fields(Recipe)})
    # Rotations take a tenth of a maximin step, unless the layers are wide.
    rough = job.solver.method == "expectile" or trunk.width > 128
    # Workers on unlike machines must still take the same update.
    dtype = torch.bfloat16 if team.agree(rough and trunk.dtype == torch.bfloat16) else torch.float32
    return Solver(game, x, y, recipe, team, job.seed + 1, dtype)
