"""Distances between sets of images, on the features of a pretrained network.

They are not FID and KID, which use Inception, and cannot be compared with those.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from raynot.core.precision import pick_dtype

IMAGES_PER_PASS = 64
SMALLEST_INPUT = 64


class Unavailable(Exception):
    """The network cannot be had."""


@functools.cache
def feature_network(name: str) -> Callable[[Tensor], Tensor]:
    """Images [n, C, H, W] in [−1, 1] to features [n, F], by the timm model `name` on the Hub."""
    import timm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with torch.random.fork_rng(devices=[]):
            network: Any = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    except Exception as error:  # The Hub's client, its HTTP library and timm each have their own.
        raise Unavailable(f"{name} could not be loaded ({type(error).__name__})") from error
    about = network.eval().to(memory_format=torch.channels_last).pretrained_cfg
    low = pick_dtype("auto", torch.device("cpu")) == torch.bfloat16
    mean, std = (torch.tensor(about[key])[:, None, None] for key in ("mean", "std"))

    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16, enabled=low)
    def features(images: Tensor) -> Tensor:
        scale = max(1.0, SMALLEST_INPUT / min(images.shape[2:]))
        size = [round(side * scale) for side in images.shape[2:]]
        size = about["input_size"][1:] if about.get("fixed_input_size") else size
        passes = (
            functional.interpolate(part.float(), size, mode="bilinear")
            for part in images.split(IMAGES_PER_PASS)
        )
        return torch.cat([network(((part + 1) / 2 - mean) / std) for part in passes]).double()

    return features


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """‖m − m′‖² + tr(A + B − 2(AB)^½) between the Gaussian fits of features a [n, F] and b [m, F].

    The last trace is the nuclear norm of a product of the covariances' factors, which stays exact
    where they are singular.
    """
    left, right = (torch.linalg.qr((f - f.mean(0)) / (len(f) - 1) ** 0.5, "r").R for f in (a, b))
    overlap = torch.linalg.svdvals(left @ right.T).sum()
    spreads = left.square().sum() + right.square().sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + spreads - 2 * overlap)


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """The squared MMD with the kernel (⟨a, b⟩/F + 1)³, without bias whatever the sample sizes."""

    def kernel(u: Tensor, v: Tensor) -> Tensor:
        return (u @ v.T / u.shape[1] + 1) ** 3

    def within(u: Tensor) -> Tensor:
        return kernel(u, u).fill_diagonal_(0).sum() / (len(u) * (len(u) - 1))

    return float(within(a) + within(b) - 2 * kernel(a, b).mean())


def feature_scores(
    network: str, x: Tensor, moved: Tensor, y: Tensor
) -> tuple[dict[str, float], dict[str, float]]:
    """The metrics of the moved images, and as baselines those of the source as it is."""
    source, ours, target = map(feature_network(network), (x, moved, y))
    distances = {"frechet_distance": frechet_distance, "kernel_distance": kernel_distance}
    return (
        {name: distance(ours, target) for name, distance in distances.items()},
        {f"identity_{name}": distance(source, target) for name, distance in distances.items()},
    )
