"""Two games that extend the maximin one: the entropic cost, and stochastic Kantorovich."""

import torch
from torch import Tensor, nn

from raynot.core.costs import KERNEL_SCORE, TwoSidedCost
from raynot.core.games import Batch, Marginal, MaximinGame, Move, Rules
from raynot.core.transport import DensityMap, push, push_pairs


class EntropicGame(MaximinGame):
    """C(x, μ) = ∫c dμ + ε KL(μ‖β), for a map with an exact density.

    Given the marginals, the KL from any fixed law differs from that by a constant. We take the
    Gaussian fit of β, which leaves the potential the least to learn.
    """

    epsilon: Tensor
    whitening: Tensor

    def __init__(
        self, maps: nn.ModuleDict, target: Marginal, rules: Rules, epsilon: float, whitening: Tensor
    ) -> None:
        super().__init__(maps, target, rules)
        self.register_buffer("epsilon", torch.tensor(epsilon))
        self.register_buffer("whitening", whitening.float())

    def sample_noise(self, rows: int, generator: torch.Generator) -> Tensor:
        """z and −z. No term here compares the draws of one x, and the pair cancels much noise."""
        z = self.noise.sample(rows, (self.draws + 1) // 2, generator)
        return torch.cat([z, -z], 1)[:, : self.draws]

    def map_loss(self, batch: Batch) -> Tensor:
        flow = self.maps["to_target"]
        assert isinstance(flow, DensityMap)
        draws, log_volume = flow.push(batch.x, batch.z)
        kl = 0.5 * (draws @ self.whitening).square().sum(-1) - log_volume
        return self.judged(draws, batch) + batch.strength * self.epsilon * kl.mean()


class StochasticKantorovichGame(MaximinGame):
    """sup_{f,g} inf_{S,T}  E f(x) + E g(y) + E_w [C(S(w, ·)#ζ, T(w, ·)#ζ) − E f(S) − E g(T)].

    The latent w is a source point together with noise that S and T share, so that even a source
    of a few atoms can index any law of pairs of measures.

    A new x comes with no latent. So a third map learns the law of T given S, by the energy score,
    which that law alone minimises. It is the one that moves new points.
    """

    def __init__(
        self,
        maps: nn.ModuleDict,
        target: Marginal,
        rules: Rules,
        cost: TwoSidedCost,
        source: Marginal,
    ) -> None:
        super().__init__(maps, target, rules)
        self.pair_cost = cost
        self.source = source

    def sample_noise(self, rows: int, generator: torch.Generator) -> Tensor:
        return self.noise.tripled().sample(rows, self.draws, generator)

    def moves(self) -> list[Move]:
        pair = nn.ModuleList([self.maps["pair_source"], self.maps["pair_target"]])
        potentials = nn.ModuleList([self.source, self.target])
        return [
            Move("map", self.map_loss, pair, repeats=self.rules.inner_steps),
            Move("potential", self.potential_loss, potentials, pace=self.rules.potential_pace),
            Move("conditional", self.conditional_loss, self.maps["to_target"]),
        ]

    def map_loss(self, batch: Batch) -> Tensor:
        xs, ys = push_pairs(self.maps, batch.w, batch.z)
        cost = self.pair_cost.between(xs, ys, batch.strength).mean()
        on_source = self.source.pull(xs, batch.x, batch.progress)
        return cost + on_source + self.target.pull(ys, batch.y, batch.progress)

    def potential_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            xs, ys = push_pairs(self.maps, batch.w, batch.z[:, :1])
        return -self.source.gap(xs, batch.x) - self.target.gap(ys, batch.y)

    def conditional_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            xs, ys = push_pairs(self.maps, batch.w, batch.z[:, :1])
        # Two parts of the second draw's noise, which had no hand in making the pair.
        z = batch.z[:, 1].unflatten(1, (3, -1))[:, :2]
        draws = push(self.maps["to_target"], xs[:, 0], z)
        return KERNEL_SCORE(ys[:, 0], draws).mean() + self.target.penalty(
            draws, batch.y, batch.progress
        )

    def dual_estimate(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """⟨f, α⟩ + ⟨g, β⟩ + the inner minimum, as S and T attain it from the latents x."""
        xs, ys = push_pairs(self.maps, x, z)
        return (
            self.pair_cost.between(xs, ys).mean() + self.source.gap(xs, x) + self.target.gap(ys, y)
        )
