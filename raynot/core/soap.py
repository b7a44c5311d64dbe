"""SOAP: Adam in the eigenbasis of each weight matrix's gradient covariances.

Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (2024). Our networks are small,
so an optimiser's time goes on dispatching operations. The published implementations loop over
tensors; this one runs Adam once, on the flat gradient that the workers have just averaged.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch
from torch import Tensor

LARGEST_ROTATED_SIDE = 1024
SMALLEST_ROUGH_SIDE = 128  # Smaller matrices gain nothing from a lower precision.


class Eigenbasis:
    """The eigenvectors of running averages of GGᵀ and GᵀG, for one weight's gradient G.

    G is [outputs, *kernel, inputs]. A kernel's positions share the two bases, which keeps them
    as small as a layer's channels. The averages are held in those bases, where they are nearly
    diagonal: rounding then spares the small eigenvalues.
    """

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        sides = weight.shape[:2]
        dtype = dtype if min(sides) >= SMALLEST_ROUGH_SIDE else weight.dtype
        self.bases = [torch.eye(side, device=weight.device) for side in sides]
        self.rounded = [basis.to(dtype, copy=True) for basis in self.bases]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def observe(self, rotated: Tensor, decay: float) -> None:
        rotated = rotated.to(self.rounded[0].dtype)
        views = rotated.flatten(1), rotated.flatten(0, -2).T
        for covariance, view in zip(self.covariances, views, strict=True):
            torch.add(view @ view.T, covariance, alpha=decay, out=covariance)

    def rotate_in(self, matrix: Tensor) -> None:
        sandwich(self.rounded[0].T, matrix, self.rounded[1])

    def rotate_out(self, matrix: Tensor) -> None:
        sandwich(self.rounded[0], matrix, self.rounded[1].T)

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """Turn to the current eigenvectors, carrying Adam's two moments along in place."""
        left, right = turns = [eigenvectors(covariance) for covariance in self.covariances]
        sandwich(left.T, mean, right)
        sandwich(left.square().T, square, right.square())
        for basis, covariance, turn in zip(self.bases, self.covariances, turns, strict=True):
            basis.copy_(basis @ turn)
            sandwich(turn.T, covariance, turn)
        torch._foreach_copy_(self.rounded, self.bases)


def sandwich(left: Tensor, matrix: Tensor, right: Tensor) -> None:
    """Replace `matrix` by left · matrix · right."""
    half = left @ matrix.flatten(1).to(left.dtype)
    matrix.flatten(0, -2).copy_(half.view(-1, len(right)) @ right)


def inputs_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1) if weight.ndim > 2 else weight


def eigenvectors(covariance: Tensor) -> Tensor:
    # eigh raises on NaN. The weights keep theirs, and the training loop reports the blow-up.
    unit = (covariance / covariance.diagonal().max()).nan_to_num(0.0, 0.0, 0.0)
    ridge = 1e-12 * torch.eye(len(unit), device=unit.device, dtype=torch.float64)
    return torch.linalg.eigh(unit.double() + ridge).eigenvectors.float()


class Soap:
    """Descends a flat gradient. With `rotate=False` it is plain Adam.

    `immediacy` and `refresh_every` are the `solver` settings of those names. Large matrices are
    rotated in `dtype`.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float],
        rotate: bool = True,
        immediacy: float = 0.0,
        refresh_every: tuple[int, int] = (20, 20),
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.parameters = list(parameters)
        self.betas, self.immediacy, self.refresh_every = betas, immediacy, refresh_every
        self.count = 0
        self.mean = self.parameters[0].new_zeros(sum(p.numel() for p in self.parameters))
        self.square = torch.zeros_like(self.mean)
        self.work = torch.zeros_like(self.mean)
        self.weights = [inputs_last(weight.detach()) for weight in self.parameters]
        self.pieces = self.split(self.work)
        self.rotations = {
            index: Eigenbasis(weight, dtype)
            for index, weight in enumerate(self.parameters)
            if rotate and weight.ndim > 1 and max(weight.shape[:2]) <= LARGEST_ROTATED_SIDE
        }

    def join(self, gradients: Iterable[Tensor]) -> Tensor:
        """The flat gradient that `step` takes, from one for each parameter."""
        return torch.cat([inputs_last(gradient).flatten() for gradient in gradients])

    def split(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([p.numel() for p in self.weights])
        return [piece.view(p.shape) for piece, p in zip(pieces, self.weights, strict=True)]

    def step(self, gradient: Tensor, rate: float) -> None:
        self.descend(gradient, *self.begin(rate))
        self.end()

    def begin(self, rate: float) -> tuple[float, bool]:
        """The next update's size, and whether it observes the gradient's covariances.

        Every other gradient estimates those well enough.
        """
        first, second = self.betas
        self.count += 1
        unbias = (1 - second**self.count) ** 0.5 / (1 - first**self.count)
        return rate * unbias, self.count % 2 == 1

    @torch.no_grad()
    def descend(self, gradient: Tensor, size: float | Tensor, observe: bool) -> None:
        """All of an update that runs on the device alone."""
        first, second = self.betas
        self.work.copy_(gradient)
        matrices = [(basis, self.pieces[i]) for i, basis in self.rotations.items()]
        for basis, matrix in matrices:
            basis.rotate_in(matrix)
            if observe:
                basis.observe(matrix, second**2)

        self.mean.lerp_(self.work, 1 - first)
        direction = self.mean.lerp(self.work, self.immediacy) if self.immediacy else self.mean
        self.square.lerp_(self.work.square_(), 1 - second)
        # rsqrt and its neighbours are fast; the offset is tiny so that small columns still learn.
        torch.mul(direction, (self.square + 1e-24).rsqrt_(), out=self.work)

        for basis, matrix in matrices:
            basis.rotate_out(matrix)
        if isinstance(size, Tensor):
            self.work.mul_(size)
        torch._foreach_add_(
            self.weights, self.pieces, alpha=-1 if isinstance(size, Tensor) else -size
        )

    def end(self) -> None:
        """Now and then, find the eigenvectors again. On a GPU, that waits for the host."""
        soonest, latest = self.refresh_every
        if self.count % min(max(soonest, 2 ** (self.count // 8).bit_length()), latest) == 0:
            means, squares = self.split(self.mean), self.split(self.square)
            for i, basis in self.rotations.items():
                basis.refresh(means[i], squares[i])

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "tensors": self.tensors()}

    def load(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        torch._foreach_copy_(self.tensors(), state["tensors"])

    def tensors(self) -> list[Tensor]:
        parts = (r.bases + r.rounded + r.covariances for r in self.rotations.values())
        return [self.mean, self.square, *chain.from_iterable(parts)]
