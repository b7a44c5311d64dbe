"""SOAP: Adam in the eigenbasis of each weight matrix's gradient covariances.

Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (2024). Our networks are small,
so an optimiser's time goes on dispatching operations. The published implementations loop over
tensors; this one runs Adam once, on the flat gradient that the workers have just averaged.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

REFRESH_EVERY = 20
LARGEST_ROTATED_SIDE = 1024


class Eigenbasis:
    """Running averages of GGᵀ and GᵀG for one weight's gradient G, and their eigenvectors.

    G is [outputs, *kernel, inputs]. A kernel's positions share the two bases, which keeps them
    as small as a layer's channels.
    """

    def __init__(self, weight: Tensor) -> None:
        self.bases = [torch.eye(side, device=weight.device) for side in weight.shape[:2]]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def observe(self, gradient: Tensor, decay: float) -> None:
        wide, tall = gradient.flatten(1), gradient.flatten(0, -2)
        self.covariances[0].addmm_(wide, wide.T, beta=decay)
        self.covariances[1].addmm_(tall.T, tall, beta=decay)

    def rotate_in(self, matrix: Tensor) -> None:
        sandwich(self.bases[0].T, matrix, self.bases[1])

    def rotate_out(self, matrix: Tensor) -> None:
        sandwich(self.bases[0], matrix, self.bases[1].T)

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """Move to the current eigenvectors, carrying Adam's two moments along in place."""
        fresh = [eigenvectors(covariance) for covariance in self.covariances]
        left, right = (old.T @ new for old, new in zip(self.bases, fresh, strict=True))
        sandwich(left.T, mean, right)
        sandwich(left.square().T, square, right.square())
        torch._foreach_copy_(self.bases, fresh)


def sandwich(left: Tensor, matrix: Tensor, right: Tensor) -> None:
    """Replace `matrix` by left · matrix · right."""
    torch.mm((left @ matrix.flatten(1)).view(-1, len(right)), right, out=matrix.flatten(0, -2))


def inputs_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1) if weight.ndim > 2 else weight


def eigenvectors(covariance: Tensor) -> Tensor:
    # eigh raises on NaN. The weights keep theirs, and the training loop reports the blow-up.
    unit = (covariance / covariance.diagonal().max()).nan_to_num(0.0, 0.0, 0.0)
    ridge = 1e-12 * torch.eye(len(unit), device=unit.device, dtype=torch.float64)
    return torch.linalg.eigh(unit.double() + ridge).eigenvectors.float()


class Soap:
    """Descends a flat gradient. With `rotate=False` it is plain Adam."""

    def __init__(
        self, parameters: Iterable[Tensor], betas: tuple[float, float], rotate: bool = True
    ) -> None:
        self.parameters = list(parameters)
        self.betas = betas
        self.count = 0
        self.mean = self.parameters[0].new_zeros(sum(p.numel() for p in self.parameters))
        self.square = torch.zeros_like(self.mean)
        self.work = torch.zeros_like(self.mean)
        self.weights = [inputs_last(weight.detach()) for weight in self.parameters]
        self.pieces = self.split(self.work)
        self.rotations = {
            index: Eigenbasis(weight)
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
            if observe:
                basis.observe(matrix, second**2)
            basis.rotate_in(matrix)

        self.mean.lerp_(self.work, 1 - first)
        self.square.lerp_(self.work.square_(), 1 - second)
        # rsqrt and its neighbours are fast; the offset is tiny so that small columns still learn.
        torch.mul(self.mean, (self.square + 1e-24).rsqrt_(), out=self.work)

        for basis, matrix in matrices:
            basis.rotate_out(matrix)
        if isinstance(size, Tensor):
            self.work.mul_(size)
        torch._foreach_add_(
            self.weights, self.pieces, alpha=-1 if isinstance(size, Tensor) else -size
        )

    def end(self) -> None:
        """Now and then, find the eigenvectors again. On a GPU, that waits for the host."""
        if self.count % REFRESH_EVERY == 0:
            means, squares = self.split(self.mean), self.split(self.square)
            for i, basis in self.rotations.items():
                basis.refresh(means[i], squares[i])

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "tensors": self.tensors()}

    def load(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        torch._foreach_copy_(self.tensors(), state["tensors"])

    def tensors(self) -> list[Tensor]:
        rotations = self.rotations.values()
        return [self.mean, self.square, *(t for r in rotations for t in r.bases + r.covariances)]
