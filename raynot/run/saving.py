"""The model folder: weights in safetensors, and a description in JSON. Neither can hold code."""

import json
from dataclasses import dataclass
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from raynot.config.job import Job
from raynot.core.gaussian import GaussianFit
from raynot.core.noise import Noise
from raynot.core.scaling import Scaling
from raynot.core.steps import Steps
from raynot.core.transport import Transport
from raynot.errors import InputError
from raynot.run.networks import build_maps, build_trunk
from raynot.storage import Place

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
# The settings that it takes to rebuild, feed and score the maps. Paths and addresses stay behind.
ARCHITECTURE: dict[str, Any] = {
    "cost": True,
    "noise": True,
    "networks": True,
    "solver": {"method"},
    "data": {"matrix"},
    "evaluation": True,
}
DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError)


@dataclass(frozen=True)
class Saved:
    """All that a model folder holds."""

    transport: Transport
    job: Job
    columns: list[str] | None
    steps: Steps

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row or image, as the model takes it."""
        axes = self.steps.axes
        return tuple(self.transport.scaling.source_mean.shape) if axes is None else (len(axes),)

    def files(self, folder: str) -> dict[str, bytes]:
        """The description comes last, and marks the folder as whole."""
        transport, scaling = self.transport, self.transport.scaling
        steps, step_tensors = self.steps.state()
        is_table = transport.linear is not None
        description = {
            "format_version": FORMAT_VERSION,
            "architecture": self.job.model_dump(mode="json", include=ARCHITECTURE),
            "shape": self.shape,
            "columns": self.columns,
            "steps": steps,
            "scaling": {
                "source_mean": scaling.source_mean.tolist(),
                "target_mean": scaling.target_mean.tolist(),
                "scale": scaling.scale,
            }
            if is_table
            else None,
        }
        tensors = transport.maps.state_dict() | {"linear": transport.linear}
        tensors |= {f"steps.{name}": tensor for name, tensor in step_tensors.items()}
        weights = {k: v.cpu().clone().contiguous() for k, v in tensors.items() if v is not None}
        return {
            f"{folder}/{WEIGHTS}": save(weights),
            f"{folder}/{DESCRIPTION}": json.dumps(description, indent=2).encode(),
        }

    @classmethod
    def load(cls, folder: Place, own_map: nn.Module | None = None) -> Self:
        """Open a model folder, or the run folder that holds one."""
        if (folder / "model" / DESCRIPTION).is_file():
            folder = folder / "model"
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a model: it has no {DESCRIPTION}.")
        try:
            return cls.read(folder, own_map)
        except InputError:
            raise
        except DAMAGE as error:
            raise InputError(f"The model in {folder} is damaged: {error!r}") from error

    @classmethod
    def read(cls, folder: Place, own_map: nn.Module | None) -> Self:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder} was saved by a newer raynot, in format version {version}. This one "
                f"reads up to {FORMAT_VERSION}: upgrade to open it."
            )
        job = Job.model_validate(description["architecture"])
        if (job.networks.form == "custom") != (own_map is not None):
            raise InputError(
                "Pass raynot.load(path, map=network) for a model trained with your own networks, "
                "and only for one."
            )
        weights = load((folder / WEIGHTS).read_bytes())
        of_steps = [name for name in weights if name.startswith("steps.")]
        steps = description["steps"] | {n.removeprefix("steps."): weights.pop(n) for n in of_steps}
        linear, fit, scaling = weights.pop("linear", None), None, Scaling.none(description["shape"])
        if stored := description["scaling"]:
            means = torch.tensor(
                [stored["source_mean"], stored["target_mean"]], dtype=torch.float64
            )
            fit, scaling = (
                GaussianFit.standard(means.shape[1]),
                Scaling(means[0], means[1], stored["scale"]),
            )
        with torch.random.fork_rng(devices=[]):
            maps = build_maps(
                job, scaling.source_mean.shape, fit, build_trunk(job.networks), own_map
            )
        maps.load_state_dict(weights)
        noise = Noise(**job.noise.model_dump())
        transport = Transport(maps.eval().requires_grad_(False), noise, scaling, linear)
        return cls(transport, job, description["columns"], Steps(**steps))
