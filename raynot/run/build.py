"""From a job's settings to its networks, game and solver."""

import copy
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from raynot.config.job import Job, NetworkSettings
from raynot.core.costs import Cost, EntropicCost, TwoSidedCost
from raynot.core.extensions import EntropicGame, StochasticKantorovichGame
from raynot.core.games import ExpectileGame, Game, Marginal, MaximinGame, Penalty, Rules
from raynot.core.gaussian import GaussianFit
from raynot.core.noise import Noise
from raynot.core.solver import Recipe, Solver
from raynot.core.team import Team
from raynot.data.dataset import Dataset, tensor
from raynot.errors import InputError
from raynot.nets.flow import FlowMap
from raynot.nets.maps import PlainMap, ResidualMap, gradient_map, two_sided_maps
from raynot.nets.mlp import Trunk
from raynot.nets.potentials import PlainPotential, dual_potential, flat_potential

PROBE_ROWS = 1024


@dataclass(frozen=True)
class Networks:
    """A user's own networks. They see centred points of about unit scale.

    `map` takes x [N, D] and z [N, noise.dim] to [N, D]; `potential` takes y [N, D] to [N].
    """

    map: nn.Module
    potential: nn.Module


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


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    low = precision == "bfloat16" or (precision == "auto" and native)
    return torch.bfloat16 if low else torch.float32


def build_trunk(networks: NetworkSettings, dtype: torch.dtype = torch.float32) -> Trunk:
    return Trunk(networks.width, networks.depth, networks.activation, dtype)


def build_maps(job: Job, fit: GaussianFit, trunk: Trunk, own: nn.Module | None) -> nn.ModuleDict:
    """The maps alone, which is all that a saved model needs."""
    if own is not None:
        return nn.ModuleDict({"to_target": copy.deepcopy(own)})
    if job.solver.method == "expectile":
        sides = {"to_target": fit, "to_source": fit.reversed()}
        return nn.ModuleDict({k: gradient_map(v, trunk) for k, v in sides.items()})
    if job.networks.form == "plain":
        return nn.ModuleDict({"to_target": PlainMap(len(fit.variances), job.noise.dim, trunk)})
    if job.networks.form == "flow":
        return nn.ModuleDict({"to_target": FlowMap(fit, trunk)})
    if job.cost.is_two_sided:
        return two_sided_maps(fit, job.noise.dim, trunk)
    from_noise = job.networks.start == "noise"
    return nn.ModuleDict({"to_target": ResidualMap(fit, job.noise.dim, trunk, from_noise)})


def build_marginal(
    task: Task, rows: Tensor, fit: GaussianFit, trunk: Trunk, gamma: float, other_gamma: float = 0.0
) -> Marginal:
    """What holds a map to the target of `fit`."""
    potential: nn.Module
    if task.networks is not None:
        potential = copy.deepcopy(task.networks.potential)
    elif task.job.networks.form == "plain":
        potential = PlainPotential(task.data.dim, trunk)
    elif task.cost.is_quadratic:
        potential = dual_potential(fit, gamma, other_gamma, trunk)
    else:
        potential = flat_potential(task.data.dim, trunk)
    solver = task.job.solver
    penalty = Penalty(solver.marginal_weight, solver.marginal_growth, solver.marginal_detail)
    return Marginal(potential, penalty, rows, fit.target_std)


def build_game(task: Task, trunk: Trunk, x: Tensor, y: Tensor) -> Game:
    job, cost, solver = task.job, task.cost, task.job.solver
    fit, scaling = task.data.fit, task.data.scaling
    maps = build_maps(job, fit, trunk, task.networks.map if task.networks else None)
    if solver.method == "expectile":
        return ExpectileGame(maps, solver.expectile_weight / float(fit.variances.mean()))
    probed = min(PROBE_ROWS, task.data.rows)
    scaled_cost = scaling.shrink_cost(cost, x[:probed], y[:probed])
    noise = Noise(**job.noise.model_dump())
    rules = Rules(
        noise, solver.draws, scaled_cost, solver.inner_steps, solver.potential_pace, solver.anneal
    )
    if isinstance(cost, TwoSidedCost):
        source = build_marginal(task, x, fit.reversed(), trunk, cost.source_gamma, cost.gamma)
        target = build_marginal(task, y, fit, trunk, cost.gamma, cost.source_gamma)
        return StochasticKantorovichGame(maps, target, rules, cost, source)
    if isinstance(cost, EntropicCost):
        epsilon = cost.epsilon / scaling.scale**2
        target = build_marginal(task, y, fit.blurred(epsilon), trunk, cost.gamma)
        return EntropicGame(maps, target, rules, epsilon, fit.target_whitening)
    return MaximinGame(maps, build_marginal(task, y, fit, trunk, cost.gamma), rules)


def build_solver(task: Task, team: Team) -> Solver:
    job = task.job
    x, y = (tensor(side.train).to(team.device) for side in (task.data.source, task.data.target))
    trunk = build_trunk(job.networks, pick_dtype(job.solver.precision, team.device))
    # Every worker starts from the same weights, and the caller's own random stream is left alone.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.seed)
        game = build_game(task, trunk, x, y).to(team.device).train()
    recipe = Recipe(**{field.name: getattr(job.solver, field.name) for field in fields(Recipe)})
    return Solver(game, x, y, recipe, team, job.seed + 1)
