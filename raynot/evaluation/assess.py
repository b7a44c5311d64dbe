"""The verdict on a transport: its scores beside those of maps that need no training."""

from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from raynot.core.costs import Cost, EntropicCost, TwoSidedCost, variance
from raynot.core.transport import Transport
from raynot.evaluation.distance import EnergyDistance, Estimate, most_rows
from raynot.evaluation.entropy import kl_by_density, kl_by_neighbours
from raynot.evaluation.exact import errors
from raynot.evaluation.features import Unavailable, feature_scores
from raynot.reference.answer import Answer

DRAWS, DRAWS_OF_IMAGES = 8, 2
MOST_CELLS = 2**22


@dataclass(frozen=True)
class Assessment:
    """Scores in the data's own units. `exact` holds the true values of some of the `metrics`."""

    metrics: dict[str, float]
    baselines: dict[str, float]
    margin: float  # two standard errors of the difference from the linear map
    exact: dict[str, float] = field(default_factory=dict)
    remark: str = ""

    @property
    def verdict(self) -> str:
        if "frechet_distance" in self.metrics:  # Distances between pixels say little of images.
            ours, source = (
                self.metrics["frechet_distance"],
                self.baselines["identity_frechet_distance"],
            )
            return (
                f"{'Nearer' if ours < source else 'No nearer'} to the target than the source is: "
                f"Fréchet distance {ours:.3g} against {source:.3g}. {self.remark}"
            )
        return f"{self.comparison} {self.remark}".strip()

    @property
    def comparison(self) -> str:
        ours, linear = self.metrics["energy_distance"], self.baselines["linear"]
        floor = self.baselines["floor"]
        figures = f"energy distance {ours:.3g} against {linear:.3g}"
        # The margin shrinks to nothing as a map nears the linear one; a sliver is no win.
        margin = max(self.margin, floor / 10)
        if ours < linear - margin:
            comparison = f"Beat the linear map: {figures}."
        elif ours <= linear + margin:
            comparison = f"Did not beat the linear map: {figures}, a tie within sampling noise."
        else:
            comparison = f"Did not beat the linear map, and is worse: {figures}."
        if ours <= floor:
            return f"{comparison} These rows cannot tell its output from the target."
        return f"{comparison} Its output still differs from the target (floor {floor:.3g})."


def assess(
    transport: Transport,
    cost: Cost,
    x: Tensor,
    y: Tensor,
    answer: Answer | None = None,
    network: str = "none",
) -> Assessment:
    """Score on shuffled, unpaired x [n, *S] and y [m, *S]. Images also meet `network`."""
    scaling = transport.scaling
    count = 1 if transport.is_deterministic else DRAWS if x.ndim == 2 else DRAWS_OF_IMAGES
    all_x, x, y = x, enough(x, count).double(), y.double()
    draws = transport.sample(x, count)
    to_target = Yardstick(y, scaling.target_mean, scaling.scale)
    ours = to_target.of_draws(draws)
    total_variance = float(y.var(0).sum())
    conditional_variance = float(variance(draws).mean()) if count > 1 else 0.0
    metrics = {
        "energy_distance": to_target.mean(ours),
        "transport_cost": float(cost.transport(x, draws).mean()),
        "objective": float(cost(x, draws).mean()),
        "conditional_variance": conditional_variance,
        "diversity": conditional_variance / total_variance,
    }
    if x.ndim == 2:
        metrics["std_error"] = std_error(draws, y)
    if isinstance(cost, EntropicCost):
        metrics["kl"] = kl_by_neighbours(transport, x, y)
        metrics["kl_by_density"] = kl_by_density(transport, x, y)
        metrics["objective"] += cost.epsilon * metrics["kl_by_density"]
    if isinstance(cost, TwoSidedCost):
        metrics |= pair_metrics(transport, cost, x, y, to_target)
    if answer is not None:
        metrics |= errors(transport, answer, metrics, all_x, total_variance)

    shifted, linear = untrained_maps(transport, x[: most_rows(x)], y)
    theirs = to_target.estimate(linear)
    baselines = {
        "identity": to_target(x),
        "mean_shift": to_target(shifted),
        "linear": to_target.mean([theirs]),
        "floor": to_target.floor(len(x)),
    }
    margin, remark = to_target.margin(ours[0], theirs), ""
    if x.ndim > 2 and network != "none":
        try:
            rest = (part[:, 0] for _, part in transport.passes(all_x[len(x) :], 1, seed=1))
            moved = torch.cat([draws[:, 0], *rest])
            of_moved, of_source = feature_scores(network, all_x, moved, y)
            metrics, baselines = metrics | of_moved, baselines | of_source
            remark = f"The features are those of {network}."
        except Unavailable as error:
            remark = f"There are no feature distances: {error}."
    return Assessment(metrics, baselines, margin, answer.values if answer else {}, remark)


def enough(rows: Tensor, draws: int = DRAWS) -> Tensor:
    """The rows to score. A cost sums over coordinates, so wide rows need to be fewer."""
    return rows[: max(most_rows(rows), MOST_CELLS // (draws * rows[0].numel()))]


def untrained_maps(transport: Transport, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """x moved by the mean shift, and by the linear map, which for images takes each pixel alone."""
    if transport.linear is None:
        centred, mean = x - x.mean(0), y.mean(0)
        return centred + mean, centred * y.std(0) / x.std(0).clamp_min(1e-6) + mean
    centred, mean = x - transport.scaling.source_mean, transport.scaling.target_mean
    return centred + mean, centred @ transport.linear + mean


class Yardstick:
    """The energy distance to `real` rows, and two standard errors of it, in the data's units."""

    def __init__(self, real: Tensor, centre: Tensor, scale: float) -> None:
        self.centre, self.scale = centre, scale
        self.distance = EnergyDistance(self.shrink(real))

    def shrink(self, rows: Tensor) -> Tensor:
        return (rows[: most_rows(rows)] - self.centre).div_(self.scale)

    def __call__(self, rows: Tensor) -> float:
        return self.mean([self.estimate(rows)])

    def estimate(self, rows: Tensor) -> Estimate:
        return self.distance.estimate(self.shrink(rows))

    def of_draws(self, draws: Tensor) -> list[Estimate]:
        return [self.estimate(draw) for draw in draws.unbind(1)[:2]]

    def mean(self, estimates: list[Estimate]) -> float:
        return self.scale * fmean(estimate.value for estimate in estimates)

    def floor(self, rows: int) -> float:
        return 2 * self.scale * self.distance.noise(rows)

    def margin(self, first: Estimate, second: Estimate) -> float:
        return 2 * self.scale * first.noise_against(second)


def pair_metrics(
    transport: Transport, cost: TwoSidedCost, x: Tensor, y: Tensor, to_target: Yardstick
) -> dict[str, float]:
    """The value of a stochastic Kantorovich plan and the errors of its two marginals."""
    xs, ys = transport.pairs(x, DRAWS)
    scaling = transport.scaling
    # Against rows that were not their latents: S may simply copy those.
    half = len(x) // 2
    to_source = Yardstick(x[half:], scaling.source_mean, scaling.scale)
    return {
        "transport_cost": float(cost.transport_between(xs, ys).mean()),
        "objective": float(cost.between(xs, ys).mean()),
        "pair_source_energy_distance": to_source.mean(to_source.of_draws(xs[:half])),
        "pair_target_energy_distance": to_target.mean(to_target.of_draws(ys)),
        "pair_source_std_error": std_error(xs, x),
        "pair_target_std_error": std_error(ys, y),
    }


def std_error(draws: Tensor, real: Tensor) -> float:
    """The largest relative error of a column's standard deviation, among columns that vary."""
    ours, theirs = draws.flatten(0, 1).std(0), real.std(0)
    varies = (real != real[0]).any(0)
    return float(torch.where(varies, (ours / theirs - 1).abs(), 0).max())
