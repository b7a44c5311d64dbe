"""Neural optimal transport between two unpaired data sets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raynot.errors import InputError

if TYPE_CHECKING:
    from raynot.api import ablate, apply, fit, load, sweep
    from raynot.core.costs import Cost
    from raynot.run.model import Model
    from raynot.run.networks import Networks
    from raynot.run.result import Result

__all__ = [
    "Cost",
    "InputError",
    "Model",
    "Networks",
    "Result",
    "ablate",
    "apply",
    "fit",
    "load",
    "sweep",
]

# Imported on first use, so that `raynot --help` does not wait for torch.
HOMES = {
    "Cost": "raynot.core.costs",
    "Model": "raynot.run.model",
    "Networks": "raynot.run.networks",
    "Result": "raynot.run.result",
    "ablate": "raynot.api",
    "sweep": "raynot.api",
    "apply": "raynot.api",
    "fit": "raynot.api",
    "load": "raynot.api",
}


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module("raynot.reference")
    if name not in HOMES:
        raise AttributeError(f"module 'raynot' has no attribute {name!r}")
    return getattr(import_module(HOMES[name]), name)
