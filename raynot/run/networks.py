"""From a job's settings to its networks."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import nn

from raynot.config.job import Job, NetworkSettings
from raynot.core.costs import Cost
from raynot.core.gaussian import GaussianFit
from raynot.nets.convolutional import ImagePotential, UNetMap
from raynot.nets.flow import FlowMap
from raynot.nets.maps import PlainMap, ResidualMap, gradient_map, two_sided_maps
from raynot.nets.mlp import Trunk
from raynot.nets.potentials import PlainPotential, dual_potential, flat_potential


@dataclass(frozen=True)
class Networks:
    """A user's own networks. They see centred rows of about unit scale, or pixels in [−1, 1].

    `map` takes x [N, *S] and z [N, noise.dim] to [N, *S]; `potential` takes y [N, *S] to [N].
    """

    map: nn.Module
    potential: nn.Module


def build_trunk(networks: NetworkSettings, dtype: torch.dtype = torch.float32) -> Trunk:
    return Trunk(networks.width, networks.depth, networks.activation, dtype)


def build_maps(
    job: Job, shape: tuple[int, ...], fit: GaussianFit | None, trunk: Trunk, own: nn.Module | None
) -> nn.ModuleDict:
    """The maps alone, which is all that a saved model needs. Images have no `fit`."""
    plain, noise = job.networks.form == "plain", job.noise.dim
    forward: nn.Module
    if own is not None:
        forward = copy.deepcopy(own)
    elif fit is None:
        forward = UNetMap(shape, noise, trunk, plain)
    elif job.solver.method == "expectile":
        sides = {"to_target": fit, "to_source": fit.reversed()}
        return nn.ModuleDict({name: gradient_map(side, trunk) for name, side in sides.items()})
    elif job.cost.is_two_sided:
        return two_sided_maps(fit, noise, trunk)
    elif job.networks.form == "flow":
        forward = FlowMap(fit, trunk)
    elif plain:
        forward = PlainMap(shape[0], noise, trunk)
    else:
        forward = ResidualMap(fit, noise, trunk, job.networks.start == "noise")
    return nn.ModuleDict({"to_target": forward})


def build_potential(
    job: Job,
    cost: Cost,
    shape: tuple[int, ...],
    fit: GaussianFit | None,
    trunk: Trunk,
    gammas: tuple[float, float],
) -> nn.Module:
    """For the target of `fit`. `gammas` weigh the spread of that side, and of the other."""
    plain = job.networks.form == "plain"
    if fit is None:
        # As published, the cost is a mean over pixels, where ours is half their sum.
        unit = math.prod(shape) / 2 if plain else 2 * math.sqrt(math.prod(shape))
        return ImagePotential(shape, unit, trunk)
    if plain:
        return PlainPotential(shape[0], trunk)
    return (
        dual_potential(fit, *gammas, trunk)
        if cost.is_quadratic
        else flat_potential(shape[0], trunk)
    )
