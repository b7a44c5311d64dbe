"""Every setting of a job. docs/settings.md says what each means.

Defaults that depend on the cost or on the data's size are in `raynot.config.resolve`.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from raynot.core.costs import Cost
from raynot.data.problems import BuiltIn
from raynot.reference import Terms

AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Fraction = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class DataSettings(Section):
    source: AbsolutePath | None = None
    target: AbsolutePath | None = None
    columns: tuple[str, ...] | None = Field(None, min_length=1)
    rows: int = Field(1_000_000, ge=20, le=10**8)
    held_out: float = Field(0.15, gt=0, le=0.4)
    seed: Seed = 0


class CostSettings(Section):
    kind: Literal["strong", "weak"] = "strong"
    gamma: float = Field(0.0, ge=0)

    def build(self) -> Cost:
        return Cost(gamma=self.gamma)

    def terms(self) -> Terms:
        return Terms(self.gamma)


class NoiseSettings(Section):
    kind: Literal["normal", "uniform", "sphere"] = "normal"
    dim: int = Field(0, ge=0, le=4096)
    scale: float = Field(1.0, gt=0)


class NetworkSettings(Section):
    form: Literal["residual", "plain", "custom"] = "residual"
    width: int = Field(128, ge=1, le=8192)
    depth: int = Field(3, ge=1, le=64)
    activation: Literal["silu", "relu"] = "silu"


class SolverSettings(Section):
    method: Literal["expectile", "maximin"] = "maximin"
    steps: int | None = Field(None, ge=1)
    max_seconds: float | None = Field(None, gt=0)
    inner_steps: int = Field(2, ge=1)
    batch_size: int = Field(256, ge=2, le=2**20)
    draws: int = Field(2, ge=1, le=1024)
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: float = Field(3e-3, gt=0, le=1e6)
    final_rate: Fraction = 0.0
    betas: tuple[Beta, Beta] = (0.5, 0.95)
    averaging: Fraction = 0.08
    potential_pace: float = Field(0.3, gt=0, le=1e3)
    marginal_weight: float = Field(5.0, ge=0)
    expectile_weight: float = Field(0.1, ge=0)
    ramp_start: float = Field(0.0, ge=0, lt=1)
    ramp: Fraction = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False


class ClusterSettings(Section):
    workers: int = Field(1, ge=1, le=4096)
    address: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"


class Job(Section):
    name: str = Field("run", pattern=r"^\w[\w.+=, -]*$", max_length=200)
    experiment: str = Field("raynot", min_length=1, max_length=200)
    seed: Seed = 0
    data: DataSettings = DataSettings()
    problem: BuiltIn | None = None
    cost: CostSettings = CostSettings()
    noise: NoiseSettings = NoiseSettings()
    networks: NetworkSettings = NetworkSettings()
    solver: SolverSettings = SolverSettings()
    cluster: ClusterSettings = ClusterSettings()
