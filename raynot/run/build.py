"""From a job's settings to its networks, game and solver."""

import copy
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from raynot.config.job import Job, NetworkSettings
from raynot.core.costs import Cost
from raynot.core.games import ExpectileGame, Game, Marginal, MaximinGame
from raynot.core.gaussian import GaussianFit
from raynot.core.noise import Noise
from raynot.core.solver import Recipe, Solver
from raynot.core.team import Team
from raynot.core.transport import GradientMap
from raynot.data.dataset import Dataset, tensor
from raynot.errors import InputError
from raynot.nets.maps import PlainMap, ResidualMap
from raynot.nets.mlp import Trunk
from raynot.nets.potentials import PlainPotential, brenier_potential, dual_potential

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
    if own is not None:
        return nn.ModuleDict({"to_target": copy.deepcopy(own)})
    if job.solver.method == "expectile":
        sides = {"to_target": fit, "to_source": fit.reversed()}
        return nn.ModuleDict(
            {k: GradientMap(brenier_potential(v, trunk)) for k, v in sides.items()}
        )
    if job.networks.form == "plain":
        return nn.ModuleDict({"to_target": PlainMap(len(fit.variances), job.noise.dim, trunk)})
    return nn.ModuleDict({"to_target": ResidualMap(fit, job.noise.dim, trunk)})


def build_potential(task: Task, trunk: Trunk) -> nn.Module:
    if task.networks is not None:
        return copy.deepcopy(task.networks.potential)
    if task.job.networks.form == "plain":
        return PlainPotential(task.data.dim, trunk)
    return dual_potential(task.data.fit, task.cost.gamma, trunk)


def build_game(task: Task, trunk: Trunk, x: Tensor, y: Tensor) -> Game:
    job, data, solver = task.job, task.data, task.job.solver
    maps = build_maps(job, data.fit, trunk, task.networks.map if task.networks else None)
    if solver.method == "expectile":
        return ExpectileGame(maps, solver.expectile_weight / float(data.fit.variances.mean()))
    probed = min(PROBE_ROWS, data.rows)
    return MaximinGame(
        maps,
        Noise(**job.noise.model_dump()),
        solver.draws,
        cost=data.scaling.shrink_cost(task.cost, x[:probed], y[:probed]),
        target=Marginal(build_potential(task, trunk), solver.marginal_weight, data.fit.target_std),
        inner_steps=solver.inner_steps,
        potential_pace=solver.potential_pace,
    )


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
