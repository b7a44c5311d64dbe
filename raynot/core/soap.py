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
    """Running averages of GGᵀ and GᵀG for one weight's gradient G, and their eigenvectors."""

    def __init__(self, weight: Tensor) -> None:
        rows, columns = weight.flatten(1).shape
        self.bases = [torch.eye(side, device=weight.device) for side in (rows, columns)]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def observe(self, gradient: Tensor, decay: float) -> None:
        self.covariances[0].addmm_(gradient, gradient.T, beta=decay)
        self.covariances[1].addmm_(gradient.T, gradient, beta=decay)

    def rotate_in(self, matrix: Tensor) -> None:
        torch.mm(self.bases[0].T @ matrix, self.bases[1], out=matrix)

    def rotate_out(self, matrix: Tensor) -> None:
        torch.mm(self.bases[0] @ matrix, self.bases[1].T, out=matrix)

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """Move to the current eigenvectors, carrying Adam's two moments along in place."""
        fresh = [eigenvectors(covariance) for covariance in self.covariances]
        left, right = (old.T @ new for old, new in zip(self.bases, fresh, strict=True))
        mean.copy_(left.T @ mean @ right)
        square.copy_(left.square().T @ square @ right.square())
        self.bases = fresh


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
        self.pieces = self.split(self.work)
        self.rotations = {
            index: Eigenbasis(weight)
            for index, weight in enumerate(self.parameters)
            if rotate and weight.ndim > 1 and max(weight.flatten(1).shape) <= LARGEST_ROTATED_SIDE
        }

    def split(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([p.numel() for p in self.parameters])
        return [piece.view(p.shape) for piece, p in zip(pieces, self.parameters, strict=True)]

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float) -> None:
        first, second = self.betas
        self.count += 1
        self.work.copy_(gradient)
        matrices = [(basis, self.pieces[i].flatten(1)) for i, basis in self.rotations.items()]
        for basis, matrix in matrices:
            if self.count % 2:  # Every other gradient estimates the covariances well enough.
                basis.observe(matrix, second**2)
            basis.rotate_in(matrix)

        self.mean.lerp_(self.work, 1 - first)
        self.square.lerp_(self.work.square_(), 1 - second)
        # rsqrt and its neighbours are fast; the offset is tiny so that small columns still learn.
        torch.mul(self.mean, (self.square + 1e-24).rsqrt_(), out=self.work)
        unbias = (1 - second**self.count) ** 0.5 / (1 - first**self.count)

        for basis, matrix in matrices:
            basis.rotate_out(matrix)
        torch._foreach_add_(self.parameters, self.pieces, alpha=-rate * unbias)

        if self.count % REFRESH_EVERY == 0:
            means, squares = self.split(self.mean), self.split(self.square)
            for i, basis in self.rotations.items():
                basis.refresh(means[i].flatten(1), squares[i].flatten(1))

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "tensors": self.tensors()}

    def load(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        torch._foreach_copy_(self.tensors(), state["tensors"])

    def tensors(self) -> list[Tensor]:
        rotations = self.rotations.values()
        return [self.mean, self.square, *(t for r in rotations for t in r.bases + r.covariances)]
