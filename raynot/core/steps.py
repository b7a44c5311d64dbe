"""Optional steps between the data's own units and the space in which the cost is measured."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from raynot.errors import InputError


@dataclass(frozen=True)
class Steps:
    """u = (transform(x) − centre) / spread · axes, for rows x [..., D]. Both sides share it."""

    transform: str = "none"
    cofactor: float = 1.0
    nonnegative: bool = False  # whether the data was, so that the output should be
    signed_images: bool = False  # whether they came in [−1, 1], as later ones then do
    centre: Tensor | None = None
    spread: Tensor | None = None
    axes: Tensor | None = None  # [D, components]

    @classmethod
    def fit(
        cls,
        x: Tensor,
        y: Tensor,
        transform: str,
        cofactor: float,
        standardize: bool,
        pca: int | None,
    ) -> "Steps":
        """The statistics are those of an equal mixture of the two sides."""
        steps = cls(transform, cofactor, transform != "none" and bool(min(x.min(), y.min()) >= 0))
        if not (standardize or pca):
            return steps
        x, y = steps.bent(x), steps.bent(y)
        centre = (x.mean(0) + y.mean(0)) / 2
        weighted = torch.cat([(side - centre) / (2 * len(side)) ** 0.5 for side in (x, y)])
        std = weighted.norm(dim=0)
        varies = std > 1e-12 * centre.abs()
        spread = torch.where(varies, std, 1) if standardize else torch.ones_like(std)
        axes = principal_axes(weighted.div_(spread), pca) if pca else None
        return replace(steps, centre=centre, spread=spread, axes=axes)

    def bent(self, x: Tensor) -> Tensor:
        if self.transform == "none":
            return x
        return x.log1p() if self.transform == "log1p" else (x / self.cofactor).asinh()

    def standardized(self, x: Tensor) -> Tensor:
        if self.centre is None or self.spread is None:
            return self.bent(x)
        return (self.bent(x) - self.centre.to(x.device)) / self.spread.to(x.device)

    def apply(self, x: Tensor) -> Tensor:
        u = self.standardized(x)
        return u if self.axes is None else u @ self.axes

    def undo(self, u: Tensor, x: Tensor) -> Tensor:
        """The rows [n, K, D] for moved points u [n, K, components] that began as rows x [n, D].

        What the principal axes do not see of x stays as it was, which is the cheapest way to
        move it.
        """
        if self.axes is not None:
            start = self.standardized(x)[:, None]
            u = start + (u - start @ self.axes) @ self.axes.T
        if self.centre is not None and self.spread is not None:
            u = u * self.spread + self.centre
        if self.transform != "none":
            u = u.expm1() if self.transform == "log1p" else u.sinh() * self.cofactor
        return u.clamp_min(0) if self.nonnegative else u

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The plain fields and the tensors, which together are the constructor's arguments."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return {name: value for name, value in vars(self).items() if name not in tensors}, tensors


def principal_axes(centred: Tensor, count: int) -> Tensor:
    if count > len(centred):
        raise InputError(f"data.pca is {count}, which is more than the {len(centred)} rows.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        spare = min(count + 20, *centred.shape)
        return torch.svd_lowrank(centred, spare, niter=4)[2][:, :count].contiguous()


def check_domain(transform: str, values: Any, origin: str) -> None:
    if transform == "log1p" and (outside := values <= -1).any():
        raise InputError(
            f"{origin} holds {values[outside][0]:g}, where log(1 + x) is not defined. "
            "data.transform=arcsinh takes negative values."
        )
