"""The verdict on a transport: its scores beside those of maps that need no training."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from raynot.core.costs import Cost, variance
from raynot.core.transport import Transport
from raynot.evaluation.distance import MOST_ROWS, EnergyDistance
from raynot.reference import Answer

DRAWS = 8
MEAN_DRAWS = 128
MOST_CELLS = 2**24


@dataclass(frozen=True)
class Assessment:
    """Scores in the data's own units. `exact` holds the true values of some of the `metrics`."""

    metrics: dict[str, float]
    baselines: dict[str, float]
    margin: float  # two standard errors of the difference from the linear map
    exact: dict[str, float] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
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
    transport: Transport, cost: Cost, x: Tensor, y: Tensor, answer: Answer | None = None
) -> Assessment:
    """Score on shuffled, unpaired rows x [n, D] and y [m, D] in the data's units."""
    scaling = transport.scaling
    count = 1 if transport.is_deterministic else DRAWS
    x, y = x[: max(MOST_ROWS, MOST_CELLS // (count * x.shape[1]))].double(), y.double()
    draws = transport.sample(x, count)
    distance = EnergyDistance(scaling.shrink_target(y))

    def energy(sample: Tensor) -> float:
        return scaling.scale * distance(scaling.shrink_target(sample[:MOST_ROWS]))

    total_variance = float(y.var(0).sum())
    conditional_variance = float(variance(draws).mean()) if count > 1 else 0.0
    metrics = {
        "energy_distance": sum(energy(draw) for draw in draws.unbind(1)[:2]) / min(count, 2),
        "transport_cost": float(cost.transport(x, draws).mean()),
        "objective": float(cost(x, draws).mean()),
        "conditional_variance": conditional_variance,
        "diversity": conditional_variance / total_variance,
        "std_error": std_error(draws.flatten(0, 1), y),
    }
    centred = x[:MOST_ROWS] - scaling.source_mean
    linear = centred @ transport.linear + scaling.target_mean
    rivals = (scaling.shrink_target(rows) for rows in (draws[:MOST_ROWS, 0], linear))
    margin = 2 * scaling.scale * distance.noise_of_difference(*rivals)
    baselines = {
        "identity": energy(x),
        "mean_shift": energy(centred + scaling.target_mean),
        "linear": energy(linear),
        "floor": 2 * scaling.scale * distance.noise(len(x)),
    }
    if answer is None:
        return Assessment(metrics, baselines, margin)
    exact = {"objective": answer.objective}
    if answer.conditional_variance is not None:
        exact["conditional_variance"] = answer.conditional_variance
    errors = {f"{name}_error": metrics[name] - value for name, value in exact.items()}
    if answer.points is not None and answer.means is not None:
        error = mean_error(transport, torch.tensor(answer.points), torch.tensor(answer.means))
        errors["l2_uvp"] = 100 * error / total_variance
    return Assessment(metrics | errors, baselines, margin, exact)


def std_error(sample: Tensor, real: Tensor) -> float:
    """The largest relative error of a column's standard deviation, among columns that vary."""
    ours, theirs = sample.std(0), real.std(0)
    varies = (real != real[0]).any(0)
    return float(torch.where(varies, (ours / theirs - 1).abs(), 0).max())


def mean_error(transport: Transport, points: Tensor, means: Tensor) -> float:
    """E‖mean T(x) − m(x)‖². Two independent estimates multiply to a square without their noise."""
    first, second = (transport.mean(points, MEAN_DRAWS // 2, seed) - means for seed in (1, 2))
    return max(0.0, float((first * second).sum(1).mean()))
