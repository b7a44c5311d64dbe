"""Plays a game: draws batches, takes each move in turn, and averages the weights."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raynot.core.games import Batch, Game, Move
from raynot.core.graphs import Replayed
from raynot.core.pool import Pool
from raynot.core.sampling import rotating, stratified
from raynot.core.soap import Soap
from raynot.core.team import Team

WARM_UP_STEPS = 50


@dataclass(frozen=True)
class Recipe:
    """How to play. The `solver` settings of the same names say what each field means."""

    batch_size: int
    batch_doublings: int
    sampling: str
    learning_rate: float
    final_rate: float
    betas: tuple[float, float]
    optimizer: str
    immediacy: float
    refresh_every: tuple[int, int]
    averaging: float
    ramp_start: float
    ramp: float
    compile: bool
    cuda_graphs: bool

    def batch(self, progress: float) -> int:
        done = int(progress * (self.batch_doublings + 1))
        return self.batch_size >> max(0, self.batch_doublings - done)

    def rate(self, step: int, progress: float) -> float:
        warm_up = min(1.0, (step + 1) / WARM_UP_STEPS)
        return self.learning_rate * warm_up * (1 - (1 - self.final_rate) * progress)

    def strength(self, progress: float) -> float:
        if progress >= self.ramp_start + self.ramp:
            return 1.0
        return (progress - self.ramp_start) / self.ramp if progress > self.ramp_start else 0.0


class Solver:
    """Trains `game` on the rows of x and y. The answer is `averaged`, a copy of it."""

    def __init__(
        self,
        game: Game,
        x: Pool,
        y: Pool,
        recipe: Recipe,
        team: Team,
        seed: int,
        dtype: torch.dtype,
    ) -> None:
        if recipe.sampling != "independent":
            x, y = x.along_a_curve(), y.along_a_curve()
        self.game, self.x, self.y, self.recipe, self.team = game, x, y, recipe, team
        self.averaged = copy.deepcopy(game).eval().requires_grad_(False)
        self.generator = torch.Generator(team.device).manual_seed(seed)
        self.seed, self.steps = seed, 0
        self.size = recipe.batch_size  # of the latest global batch
        if recipe.compile:  # A sweep's trials share a process, and each new shape counts once.
            torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
        self.moves = [
            move._replace(loss=torch.compile(move.loss, dynamic=False)) if recipe.compile else move
            for move in game.moves()
        ]
        manner = (recipe.optimizer == "soap", recipe.immediacy, recipe.refresh_every, dtype)
        self.optimizers = {
            move.name: Soap(trainable(move.player), recipe.betas, *manner) for move in self.moves
        }
        self.graphs: dict[tuple[str, bool, int], Replayed] = {}
        self.weights: list[Tensor] = list(game.parameters())
        self.averages: list[Tensor] = list(self.averaged.parameters())

    def draw(self, progress: float, move: str | None = None) -> Batch:
        """This worker's share of the next global batch, which does not depend on the team."""
        self.size = max(2 * self.team.size, self.recipe.batch(progress))
        z = self.team.share(self.game.sample_noise(self.size, self.generator))
        x, y, w = (
            pool.take(self.team.share(self.pick(len(pool), move or self.moves[0].name, side)))
            for side, pool in enumerate((self.x, self.y, self.x))
        )
        # As tensors, since a compiled loss would be compiled again for each new float.
        schedule = (z.new_full((), value) for value in (progress, self.recipe.strength(progress)))
        return Batch(x, y, z, w, *schedule)

    def pick(self, rows: int, move: str, side: int) -> Tensor:
        if self.recipe.sampling == "stratified":
            return stratified(rows, self.size, self.generator)
        if self.recipe.sampling == "rotating":
            turn = self.optimizers[move].count
            return rotating(rows, self.size, turn, f"{self.seed} {move} {side}", self.team.device)
        return torch.randint(rows, (self.size,), generator=self.generator, device=self.team.device)

    def gradient(self, move: Move, batch: Batch) -> Tensor:
        """The flat gradient on the global batch, for the price of one all-reduce."""
        optimizer = self.optimizers[move.name]
        pieces = torch.autograd.grad(move.loss(batch), optimizer.parameters, materialize_grads=True)
        return self.team.average(optimizer.join(pieces), len(batch.x) / self.size)

    def update(self, move: Move, batch: Batch, rate: float) -> None:
        optimizer = self.optimizers[move.name]
        if not (self.recipe.cuda_graphs and self.team.device.type == "cuda"):
            return optimizer.step(self.gradient(move, batch), rate)
        size, observe = optimizer.begin(rate)

        def whole(size: Tensor, *fields: Tensor) -> None:
            optimizer.descend(self.gradient(move, Batch(*fields)), size, observe)

        if (variant := (move.name, observe, len(batch.x))) not in self.graphs:
            self.graphs[variant] = Replayed(whole)
        self.graphs[variant](batch.z.new_full((), size), *batch)
        return optimizer.end()

    def step(self, progress: float, caution: float = 1.0) -> None:
        """Take every move. `progress` runs from 0 to 1, and `caution` multiplies the rate."""
        rate = caution * self.recipe.rate(self.steps, progress)
        for move in self.moves:
            first, last = move.pace
            pace = first * (last / first) ** progress
            for _ in range(move.repeats):
                self.update(move, self.draw(progress, move.name), rate * pace)
        with torch.no_grad():
            newest_share = 1 / (1 + self.recipe.averaging * self.steps)
            torch._foreach_lerp_(self.averages, self.weights, newest_share)
        self.steps += 1

    def snapshot(self) -> dict[str, Any]:
        """All that `restore` needs. It leaves the generator, so a retry meets new noise."""
        state = {
            "steps": self.steps,
            "game": self.game.state_dict(),
            "averaged": self.averaged.state_dict(),
            "optimizers": {name: soap.state() for name, soap in self.optimizers.items()},
        }
        return copy.deepcopy(state)

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.steps = snapshot["steps"]
        self.game.load_state_dict(snapshot["game"])
        self.averaged.load_state_dict(snapshot["averaged"])
        for name, soap in self.optimizers.items():
            soap.load(snapshot["optimizers"][name])


def trainable(player: torch.nn.Module) -> list[Tensor]:
    return [weight for weight in player.parameters() if weight.requires_grad]
