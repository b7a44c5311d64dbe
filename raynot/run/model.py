"""A trained model as users hold it: applied to their data, saved, and loaded again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from raynot.config.job import Job
from raynot.core.costs import Cost, GroundCost
from raynot.core.gaussian import GaussianFit
from raynot.core.noise import Noise
from raynot.core.scaling import Scaling
from raynot.core.transport import Transport
from raynot.data.dataset import tensor
from raynot.data.files import as_table, check_output, write_moved
from raynot.data.table import Rows, Table
from raynot.errors import InputError
from raynot.evaluation.assess import Assessment, assess
from raynot.run.build import build_maps, build_trunk
from raynot.storage import Place

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
# The settings that it takes to rebuild and to score the maps. Paths and addresses stay behind.
ARCHITECTURE: dict[str, Any] = {"cost": True, "noise": True, "networks": True, "solver": {"method"}}
MOST_DRAWS = 1_000_000
MEAN_DRAWS = 256


@dataclass(frozen=True)
class Model:
    """Takes arrays, tensors, frames or paths. Gives a tensor for a tensor, else a NumPy array."""

    transport: Transport
    job: Job
    columns: list[str] | None

    def sample(self, x: Any, draws: int = 1, seed: int = 0) -> Any:
        """Draws of π(·|x) in the data's own units: [n, D] → [n, draws, D]."""
        return like(x, self.move(as_table(x, "the input"), draws, seed, average=False))

    def mean(self, x: Any, draws: int = MEAN_DRAWS, seed: int = 0) -> Any:
        """The barycentric projection, estimated from `draws` draws: [n, D] → [n, D]."""
        return like(x, self.move(as_table(x, "the input"), draws, seed, average=True))

    def pairs(self, w: Any, draws: int = 1, seed: int = 0) -> tuple[Any, Any]:
        """A stochastic Kantorovich model's draws of μ and of ν, each [n, draws, D].

        The source rows w [n, D] are the latents, and each stands for one pair of measures.
        """
        if not self.transport.has_pairs:
            raise InputError("Only a stochastic_kantorovich model draws pairs.")
        check_draws(draws, seed)
        rows = self.rows(as_table(w, "the input"))
        xs, ys = self.transport.pairs(tensor(rows), draws, seed)
        return like(w, xs.numpy().astype(rows.dtype)), like(w, ys.numpy().astype(rows.dtype))

    def inverse(self) -> "Model":
        """The model from the target back to the source."""
        if not self.transport.has_inverse:
            raise InputError(
                "This model has no inverse: only the strong quadratic cost learns one. "
                "Train another with source and target swapped."
            )
        return Model(self.transport.inverse(), self.job, self.columns)

    def apply(
        self, path: Path, out: Path, draws: int | None = None, mean: bool = False, seed: int = 0
    ) -> None:
        """Move the rows of the file at `path`, and write them to `out`."""
        check_output(out)
        table = as_table(path, "the input")
        if out.exists() and out.samefile(path):
            raise InputError(f"{out} is the input, and would be overwritten.")
        count = draws if draws is not None else MEAN_DRAWS if mean else 1
        moved = self.move(table, count, seed, average=mean or draws is None)
        write_moved(out, moved, table, self.columns)

    def evaluate(
        self, source: Any, target: Any, cost: GroundCost | Cost | None = None
    ) -> Assessment:
        """Score on unpaired rows. Use rows that training did not see, and your own cost if any."""
        generator = np.random.default_rng(0)
        sides = [
            self.rows(as_table(source, "the source")),
            self.rows(as_table(target, "the target")),
        ]
        if min(map(len, sides)) < 4 or (sides[1] == sides[1][0]).all():
            raise InputError(
                "Scoring needs at least 4 rows on each side, and a target that varies."
            )
        x, y = (
            tensor(rows[generator.choice(len(rows), min(len(rows), 2**16), replace=False)])
            for rows in sides
        )
        return assess(self.transport, self.job.cost.build(cost), x, y)

    def rows(self, table: Table) -> Rows:
        rows, dim = table.rows(self.columns), len(self.transport.linear)
        if rows.shape[1] != dim:
            raise InputError(f"{table.origin} has {rows.shape[1]} columns; the model takes {dim}.")
        return rows

    def move(self, table: Table, draws: int, seed: int, average: bool) -> Rows:
        check_draws(draws, seed)
        rows = self.rows(table)
        move = self.transport.mean if average else self.transport.sample
        moved = move(tensor(rows), draws, seed).numpy().astype(rows.dtype, copy=False)
        if not np.isfinite(moved).all():
            row = np.argwhere(~np.isfinite(moved))[0, 0] + 1
            raise InputError(f"Row {row} of {table.origin} is too far from the training data.")
        return moved

    def files(self, folder: str) -> dict[str, bytes]:
        """What a model folder holds. The description comes last, and marks it as whole."""
        scaling = self.transport.scaling
        description = {
            "format_version": FORMAT_VERSION,
            "architecture": self.job.model_dump(mode="json", include=ARCHITECTURE),
            "columns": self.columns,
            "scaling": {
                "source_mean": scaling.source_mean.tolist(),
                "target_mean": scaling.target_mean.tolist(),
                "scale": scaling.scale,
            },
        }
        weights = self.transport.maps.state_dict() | {"linear": self.transport.linear}
        return {
            f"{folder}/{WEIGHTS}": save(
                {k: v.cpu().clone().contiguous() for k, v in weights.items()}
            ),
            f"{folder}/{DESCRIPTION}": json.dumps(description, indent=2).encode(),
        }

    @classmethod
    def load(cls, folder: Place, own_map: nn.Module | None = None) -> "Model":
        """Open a model folder, or the run folder that holds one. No code in it is run."""
        if (folder / "model" / DESCRIPTION).is_file():
            folder = folder / "model"
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a model: it has no {DESCRIPTION}.")
        try:
            return cls.read(folder, own_map)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged: {error!r}") from error

    @classmethod
    def read(cls, folder: Place, own_map: nn.Module | None) -> "Model":
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was saved by a newer raynot. Upgrade to open it.")
        job = Job.model_validate(description["architecture"])
        if (job.networks.form == "custom") != (own_map is not None):
            raise InputError(
                "Pass raynot.load(path, map=network) for a model trained with your own networks, "
                "and only for one."
            )
        weights, stored = load((folder / WEIGHTS).read_bytes()), description["scaling"]
        linear = weights.pop("linear")
        with torch.random.fork_rng(devices=[]):
            fit = GaussianFit.standard(len(linear))
            maps = build_maps(job, fit, build_trunk(job.networks), own_map)
        maps.load_state_dict(weights)
        means = torch.tensor([stored["source_mean"], stored["target_mean"]], dtype=torch.float64)
        scaling = Scaling(means[0], means[1], stored["scale"])
        noise = Noise(**job.noise.model_dump())
        transport = Transport(maps.eval().requires_grad_(False), noise, scaling, linear)
        return cls(transport, job, description["columns"])


def like(given: Any, rows: Rows) -> Tensor | Rows:
    return torch.from_numpy(rows).to(given.device) if isinstance(given, Tensor) else rows


def check_draws(draws: int, seed: int) -> None:
    if not 1 <= draws <= MOST_DRAWS:
        raise InputError(f"The number of draws must be from 1 to {MOST_DRAWS:,}, not {draws}.")
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be from 0 to 2**63 - 1, not {seed}.")
