"""The maximin games: which networks play, and what each of their moves minimises."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from raynot.core.brenier import GradientMap
from raynot.core.costs import variance
from raynot.core.energy import marginal_term
from raynot.core.noise import Noise
from raynot.core.pool import Pool
from raynot.core.scaling import ScaledCost
from raynot.core.transport import push

ANNEALED_BY = 0.4


class Batch(NamedTuple):
    x: Tensor  # source rows, [B, *S]
    y: Tensor  # target rows drawn independently of x, [B, *S]
    z: Tensor  # noise, [B, K, Z]
    w: Tensor  # more source rows, for a game that needs latents, [B, *S]
    progress: Tensor  # how much of the budget is spent, from 0 to 1
    strength: Tensor  # how far the cost's regulariser has ramped up, from 0 to 1


class Move(NamedTuple):
    """In each step, `player` descends `loss` on `repeats` fresh batches."""

    name: str
    loss: Callable[[Batch], Tensor]
    player: nn.Module
    repeats: int = 1
    pace: tuple[float, float] = (1.0, 1.0)  # multiplies the rate, at the start and at the end


class Game(nn.Module):
    """The networks of one problem. Its `maps` outlive it, as a `Transport`."""

    def __init__(self, maps: nn.ModuleDict, noise: Noise, draws: int) -> None:
        super().__init__()
        self.maps = maps
        self.noise = noise
        self.draws = draws

    def moves(self) -> list[Move]:
        raise NotImplementedError

    def sample_noise(self, rows: int, generator: torch.Generator) -> Tensor:
        return self.noise.sample(rows, self.draws, generator)


class Penalty(NamedTuple):
    """The `solver.marginal_…` settings."""

    weight: float
    growth: float = 1.0
    detail: float = 0.0


class Marginal(nn.Module):
    """Holds generated points to a data law, as an augmented Lagrangian does.

    The potential f is the multiplier, and λ times the energy distance is the penalty. Weak costs
    need the penalty: f alone leaves minimisers that miss the law. It is zero at every true plan,
    so it moves no solution. That stays so with columns stretched, and small ones need it.
    """

    stretch: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(
        self, potential: nn.Module, penalty: Penalty, rows: Pool, column_std: Tensor
    ) -> None:
        super().__init__()
        self.potential = potential
        self.weight = penalty.weight * column_std.numel() ** 0.5
        self.growth, self.detail = penalty.growth, penalty.detail
        self.register_buffer("stretch", (0.3 / column_std.clamp_min(1e-6)).clamp_min(1).float())
        for name, bound in zip(("lowest", "highest"), rows.bounds(), strict=True):
            self.register_buffer(name, bound)

    def gap(self, draws: Tensor, real: Tensor) -> Tensor:
        """E f(real) − E f(draws), which the potential maximises."""
        return self.potential(real).mean() - self.potential(draws.flatten(0, 1)).mean()

    def penalty(self, draws: Tensor, real: Tensor, progress: Tensor) -> Tensor | float:
        """λ × the energy distance, up to a constant, and a fence around the data's range.

        The energy distance barely feels a few draws that run away. The fence stops them.
        """
        if self.weight == 0:
            return 0.0
        strayed = (draws - draws.clamp(self.lowest, self.highest)) * self.stretch
        fence = strayed.flatten(2).square().sum(2).mean()
        weight = self.weight * self.growth**progress
        term = marginal_term(draws * self.stretch, real * self.stretch, self.detail)
        return fence + weight * term

    def pull(self, draws: Tensor, real: Tensor, progress: Tensor) -> Tensor:
        """The penalty less E f(draws), which the map minimises."""
        return self.penalty(draws, real, progress) - self.potential(draws.flatten(0, 1)).mean()


class Rules(NamedTuple):
    """What every maximin game is given."""

    noise: Noise
    draws: int
    cost: ScaledCost
    ground: ScaledCost  # the same without γ
    inner_steps: int
    potential_pace: tuple[float, float]
    anneal: float
    expectile_weight: float


class MaximinGame(Game):
    """sup_f inf_T  E f(y) + E_x [C(x, T(x, ·)#ζ) − E_z f(T(x, z))].

    Korotin, Selikhanovych and Burnaev, "Neural Optimal Transport" (2023).
    """

    def __init__(self, maps: nn.ModuleDict, target: Marginal, rules: Rules) -> None:
        super().__init__(maps, rules.noise, rules.draws)
        self.target = target
        self.rules = rules

    def moves(self) -> list[Move]:
        return [
            Move("map", self.map_loss, self.maps, repeats=self.rules.inner_steps),
            Move("potential", self.potential_loss, self.target, pace=self.rules.potential_pace),
        ]

    def map_loss(self, batch: Batch) -> Tensor:
        draws = push(self.maps["to_target"], batch.x, batch.z)
        if self.rules.anneal == 0:
            return self.judged(draws, batch)
        # Penalising ‖mean μ‖² raises γ for a while. A gradient can shrink the share that x sends to
        # a mode, but cannot bring one back, so every x must start out reaching too many.
        extra_gamma = self.rules.anneal * (1 - batch.progress / ANNEALED_BY).relu()
        squared_mean = draws.flatten(2).square().sum(2).mean() - variance(draws).mean()
        return self.judged(draws, batch) + extra_gamma / 2 * squared_mean

    def judged(self, draws: Tensor, batch: Batch) -> Tensor:
        cost = self.rules.cost(batch.x, draws, batch.strength).mean()
        return cost + self.target.pull(draws, batch.y, batch.progress)

    def potential_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            draws = push(self.maps["to_target"], batch.x, batch.z[:, :1])
        if self.rules.expectile_weight == 0:
            return -self.target.gap(draws, batch.y)
        # u is how far an unrelated y beats the map's own draw, at the map's problem without γ. To
        # punish u > 0 keeps f from running ahead of the map, so that one inner step will serve.
        real, moved = self.target.potential(torch.cat([batch.y, draws[:, 0]])).chunk(2)
        ground, x = self.rules.ground, batch.x
        dearer = ground(x, batch.y[:, None], batch.strength) - ground(x, draws, batch.strength)
        u = real - moved - dearer
        return (moved - real + self.rules.expectile_weight * u.relu().square()).mean()


class ExpectileGame(Game):
    """The strong quadratic cost, with two Brenier potentials: T = ∇ψ and T⁻¹ = ∇φ.

    Each potential is the map in one direction and the adversary in the other, so there is no
    inner loop. After Buzun, Bobrin and Dylov, "Expectile Regularization for Fast and Accurate
    Training of Neural Optimal Transport" (2024), but playing both directions in every update,
    which lets them share forward passes.
    """

    def __init__(self, maps: nn.ModuleDict, expectile_weight: float) -> None:
        super().__init__(maps, Noise(), draws=1)
        self.expectile_weight = expectile_weight

    def moves(self) -> list[Move]:
        return [Move("potentials", self.loss, self.maps)]

    def loss(self, batch: Batch) -> Tensor:
        """Only its gradient counts, which trains both players of both directions. For x → y:

        The map minimises φ(Tx) − ⟨x, Tx⟩ with φ fixed. φ minimises φ(y) − φ(Tx) + λ max(u, 0)²
        with Tx fixed, where u is how far an unrelated y beats Tx at the map's own problem.
        """
        forward, inverse = self.maps["to_target"], self.maps["to_source"]
        assert isinstance(forward, GradientMap) and isinstance(inverse, GradientMap)
        phi = inverse.potential.beside(forward.potential)
        x, y = torch.stack([batch.x, batch.y]), torch.stack([batch.y, batch.x])
        at_y = phi.at(y, bent=True)
        moved = at_y.gradient.flip(0)
        at_moved = phi.at(moved)
        u = at_moved.value - at_y.value - (x * (moved - y)).sum(2, keepdim=True)
        of_gap = 2 * self.expectile_weight * u.relu() - 1
        of_moved = at_moved.gradient - x
        return phi.stand_in(at_y, at_moved, of_gap, of_moved.flip(0)) / len(batch.x)
