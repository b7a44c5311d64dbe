"""Every setting of a job. docs/settings.md says what each means.

Defaults that depend on the cost or on the data's size are in `raynot.config.defaults`.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from raynot.core.costs import (
    Cost,
    EntropicCost,
    GroundCost,
    Norm,
    TwoSidedCost,
    half_square,
    mean_distance,
    variance,
)
from raynot.data.problems import BuiltIn
from raynot.data.settings import DataSettings, Section, Seed, as_pair
from raynot.errors import InputError
from raynot.reference.answer import Terms

Fraction = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Pace = Annotated[float, Field(gt=0, le=1e3)]
Name = Annotated[str, Field(pattern=r"^\w[\w.+=, -]*$", max_length=210)]

# The weights that each kind of cost takes, and their defaults.
WEIGHTS: dict[str, dict[str, float]] = {
    "strong": {},
    "weak": {"gamma": 1.0},
    "variance_penalty": {"gamma": 1.0},
    "kernel": {"gamma": 1.0},
    "entropic": {"epsilon": 1.0},
    "stochastic_kantorovich": {"gamma": 0.5, "source_gamma": 0.5},
}


class CostSettings(Section):
    """The one place that knows what each kind of cost is made of."""

    kind: Literal[
        "strong", "weak", "variance_penalty", "kernel", "entropic", "stochastic_kantorovich"
    ] = "strong"
    gamma: float = Field(0.0, ge=0)
    source_gamma: float = Field(0.0, ge=0)
    epsilon: float = Field(0.0, ge=0)
    ground: Literal["quadratic", "euclidean", "p_norm", "custom"] = "quadratic"
    p: float = Field(2.0, ge=1)
    power: float = Field(1.0, ge=1)

    @property
    def is_two_sided(self) -> bool:
        return self.kind == "stochastic_kantorovich"

    def build(self, own: GroundCost | Cost | None = None) -> Cost:
        """`own` is the user's cost or ground cost, which a custom ground stands for."""
        if own is not None:
            return own if isinstance(own, Cost) else Cost(own)
        terms = self.terms()
        if terms is None:
            raise InputError("cost.ground is custom, so pass the function from Python, as cost=...")
        if self.kind == "entropic":
            return EntropicCost(epsilon=self.epsilon)
        if self.is_two_sided:
            return TwoSidedCost(gamma=self.gamma, source_gamma=self.source_gamma)
        ground = half_square if terms.is_quadratic else Norm(terms.p, terms.power)
        return Cost(ground, terms.gamma, mean_distance if terms.kernel else variance)

    def terms(self) -> Terms | None:
        """The cost in plain numbers, unless it is the user's own."""
        if self.ground == "custom":
            return None
        p, power = {"quadratic": (2, 2), "euclidean": (2, 1)}.get(self.ground, (self.p, self.power))
        gamma = -2 * self.gamma if self.kind == "variance_penalty" else self.gamma
        return Terms(p, power, gamma, self.source_gamma, self.epsilon, self.kind == "kernel")


class NoiseSettings(Section):
    kind: Literal["normal", "uniform", "sphere"] = "normal"
    dim: int = Field(0, ge=0, le=65_536)
    scale: float = Field(1.0, gt=0)


class NetworkSettings(Section):
    form: Literal["residual", "flow", "unet", "plain", "custom"] = "residual"
    start: Literal["linear", "noise"] = "linear"
    width: int = Field(128, ge=1, le=8192)
    depth: int = Field(3, ge=1, le=64)
    activation: Literal["silu", "relu"] = "silu"


class SolverSettings(Section):
    method: Literal["expectile", "maximin"] = "maximin"
    steps: int | None = Field(None, ge=1)
    max_seconds: float | None = Field(None, gt=0)
    inner_steps: int = Field(2, ge=1)
    batch_size: int = Field(256, ge=2, le=2**20)
    batch_doublings: int = Field(0, ge=0, le=16)
    sampling: Literal["independent", "rotating", "stratified"] = "independent"
    draws: int = Field(2, ge=1, le=1024)
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: float = Field(6e-3, gt=0, le=1e6)
    final_rate: Fraction = 0.0
    betas: tuple[Beta, Beta] = (0.5, 0.95)
    immediacy: Fraction = 0.0
    refresh_every: Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(as_pair)] = (20, 20)
    averaging: Fraction = 0.08
    potential_pace: Annotated[tuple[Pace, Pace], BeforeValidator(as_pair)] = (0.01, 1.0)
    marginal_weight: float = Field(5.0, ge=0)
    marginal_growth: float = Field(1.0, gt=0, le=1e6)
    marginal_detail: float = Field(0.0, ge=0)
    anneal: float = Field(0.0, ge=0)
    expectile_weight: float = Field(0.0, ge=0)
    ramp_start: float = Field(0.0, ge=0, lt=1)
    ramp: Fraction = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False
    cuda_graphs: bool = False


class ClusterSettings(Section):
    workers: int = Field(1, ge=1, le=4096)
    min_workers: int = Field(1, ge=1)
    address: str | None = Field(None, pattern=r"^(auto|local|[\w.:\[\]-]+:\d+)$")
    patience_seconds: float = Field(900.0, gt=0)
    device: Literal["auto", "cpu", "cuda"] = "auto"


class EvaluationSettings(Section):
    network: str = Field("timm/resnet18.a1_in1k", pattern=r"^(none|[\w.-]+/[\w.-]+)$")


class CheckpointSettings(Section):
    every_seconds: float = Field(10.0, gt=0)
    keep: int = Field(2, ge=2, le=100)


class Job(Section):
    name: Name = "run"
    experiment: str = Field("raynot", min_length=1, max_length=200)
    seed: Seed = 0
    data: DataSettings = DataSettings()
    problem: BuiltIn | None = None
    cost: CostSettings = CostSettings()
    noise: NoiseSettings = NoiseSettings()
    networks: NetworkSettings = NetworkSettings()
    solver: SolverSettings = SolverSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    cluster: ClusterSettings = ClusterSettings()
