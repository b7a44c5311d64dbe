"""Steps a second on a GPU: eager, compiled, and in CUDA graphs. It needs nothing but torch."""

import argparse
import time

import torch
from torch import nn

from raynot.core.costs import Cost
from raynot.core.games import ExpectileGame, Marginal, MaximinGame, Penalty, Rules
from raynot.core.gaussian import GaussianFit
from raynot.core.noise import Noise
from raynot.core.pool import Pool
from raynot.core.solver import Recipe, Solver
from raynot.core.team import Team
from raynot.nets.convolutional import ImagePotential, UNetMap
from raynot.nets.maps import ResidualMap, gradient_map
from raynot.nets.mlp import Trunk
from raynot.nets.potentials import dual_potential

GAMES = ("strong", "weak", "images")
MODES = {"eager": {}, "compiled": {"compile": True}, "graphs": {"cuda_graphs": True}}
MODES["compiled graphs"] = MODES["compiled"] | MODES["graphs"]


def build(
    game: str, device: str, dtype: torch.dtype, width: int, batch: int, **mode: bool
) -> Solver:
    """A solver on random data, whose γ ramps up through the whole run."""
    torch.manual_seed(0)
    trunk, fit = Trunk(width, 3, dtype=dtype), GaussianFit.standard(16)
    if game == "images":
        shape = (1, 28, 28)
        x, y = map(Pool, torch.randint(256, (2, 2048, *shape), dtype=torch.uint8))
        forward = UNetMap(shape, 8, trunk, plain=False)
        target = Marginal(ImagePotential(shape, 56.0, trunk), Penalty(0), y, torch.ones(shape))
    else:
        x, y = Pool(torch.randn(2048, 16)), Pool(torch.randn(2048, 16).sign())
        forward = ResidualMap(fit, 8, trunk)
        target = Marginal(dual_potential(fit, 1, 0, trunk), Penalty(5), y, fit.target_std)
    rules = Rules(Noise(dim=8), 2, Cost(gamma=1), Cost(), 1, (1, 1), 0, 2e-3 * (game == "images"))
    played = MaximinGame(nn.ModuleDict({"to_target": forward}), target, rules)
    if game == "strong":
        maps = {side: gradient_map(fit, trunk) for side in ("to_target", "to_source")}
        played = ExpectileGame(nn.ModuleDict(maps), 0.1)
    speed = {"compile": False, "cuda_graphs": False} | mode
    sampling = {"strong": "stratified", "weak": "rotating", "images": "independent"}[game]
    optimizer = (2e-3, 0.0, (0.5, 0.95), "soap", 0.3, (20, 20))
    recipe = Recipe(batch, 0, sampling, *optimizer, 0.08, 0.0, 1.0, **speed)
    there = torch.device(device)
    played = played.to(there, memory_format=torch.channels_last)
    dtype = torch.float32 if game == "images" else dtype  # of the optimiser
    return Solver(played, x.on(there), y.on(there), recipe, Team(there), seed=1, dtype=dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), f"\n| game | {' | '.join(MODES)} |")
    for game in GAMES:
        rates = []
        for mode in MODES.values():
            size = (64, 128) if game == "images" else (256, 1024)
            solver = build(game, "cuda", torch.bfloat16, *size, **mode)
            for steps in (20, options.steps):  # The first few compile and record.
                torch.cuda.synchronize()
                started = time.monotonic()
                for step in range(steps):
                    solver.step(step / steps)
            torch.cuda.synchronize()
            rates.append(f"{options.steps / (time.monotonic() - started):.0f}")
        print(f"| {game} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
