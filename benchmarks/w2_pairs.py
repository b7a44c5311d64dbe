"""The Mix3ToMix10 pairs of the Wasserstein-2 benchmark (Korotin et al., 2021; MIT licence).

The source is a mixture of three Gaussians. The true map is the gradient of two input-convex
networks, whose published weights are read from the folder given.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import celu, linear

TEST_ROWS = 16_384


class Pair:
    def __init__(self, folder: Path, dim: int) -> None:
        self.constants = dict(np.load(folder / f"{dim}_check.npz"))
        self.networks = [
            torch.load(folder / f"{dim}_v{number}.pt", weights_only=True, map_location="cpu")
            for number in (1, 2)
        ]
        np.testing.assert_allclose(
            self.true_map(self.constants["x"]), self.constants["y"], atol=1e-3
        )

    def source(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        centres, factors = self.constants["centres"], self.constants["factors"]
        component = generator.integers(3, size=rows)
        x = generator.normal(size=(rows, centres.shape[1]))
        for k in range(3):
            x[component == k] = centres[k] + x[component == k] @ factors[k].T
        return x.astype(np.float32)

    def write(self, folder: Path, rows: int, seed: int) -> Callable[[np.ndarray], float]:
        """Write source.npy, target.npy and test.npy. Returns the L2-UVP of moved test rows."""
        generator = np.random.default_rng(seed)
        test = self.source(TEST_ROWS, generator)
        truth = self.true_map(test)
        np.save(folder / "test.npy", test)
        for name, made in (("source", lambda x: x), ("target", self.true_map)):
            parts = [made(self.source(rows // 100, generator)) for _ in range(100)]
            np.save(folder / f"{name}.npy", np.concatenate(parts))
        return lambda moved: float(
            100 * np.square(moved - truth).sum(1).mean() / truth.var(0).sum()
        )

    def true_map(self, x: np.ndarray) -> np.ndarray:
        gradients = []
        for part in torch.tensor(x, dtype=torch.float32).split(16_384):
            part.requires_grad_()
            total = sum(convex_potential(weights, part) for weights in self.networks)
            gradients.append(torch.autograd.grad(total, part)[0].numpy())
        moved = self.constants["scale"] * (np.concatenate(gradients) + self.constants["shift"])
        return moved.astype(np.float32)


def convex_potential(weights: dict[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    def quadratic(k: int) -> torch.Tensor:
        layer = f"quadratic_layers.{k}"
        squares = (x @ weights[f"{layer}.quadratic_decomposed"][:, 0]) ** 2
        return squares + linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])

    hidden = quadratic(0)
    for k in (1, 2):
        hidden = celu(linear(hidden, weights[f"convex_layers.{k - 1}.weight"]) + quadratic(k))
    return linear(hidden, weights["final_layer.weight"]).sum() + 0.005 * x.square().sum()
