"""The optimal map between Gaussian fits of two samples: where training starts."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class GaussianFit:
    """Frames u = xP and v = yQ in which two centred samples have one diagonal covariance.

    PQᵀ = I, so ⟨u, v⟩ = ⟨x, y⟩: quadratic transport is the same problem in these frames, and
    there the optimal linear map is the identity. In the data's frame it is x ↦ xPPᵀ.
    """

    source_frame: Tensor  # P, [D, D]
    target_frame: Tensor  # Q, [D, D]
    variances: Tensor  # of u and of v, [D]
    source_std: Tensor  # of each column, [D]
    target_std: Tensor

    @classmethod
    def of(cls, x: Tensor, y: Tensor) -> "GaussianFit":
        """Fit centred samples x [n, D] and y [m, D] whose overall scale is about 1."""
        of_x, of_y = (side.T @ side / len(side) for side in (x.double(), y.double()))
        x_variance, y_variance = of_x.diagonal(), of_y.diagonal()
        ridge = 1e-8 * (x_variance + y_variance) + 1e-16
        x_root, y_root = covariance_root(of_x, len(x), ridge), covariance_root(of_y, len(y), ridge)
        # Cholesky and SVD stay accurate where columns' units differ by many orders of
        # magnitude. The textbook formula takes roots of a matrix with their fourth powers.
        left, variances, right = torch.linalg.svd(y_root.T @ x_root)
        return cls(
            source_frame=y_root @ left * variances.rsqrt(),
            target_frame=x_root @ right.T * variances.rsqrt(),
            variances=variances,
            source_std=x_variance.sqrt(),
            target_std=y_variance.sqrt(),
        )

    @classmethod
    def standard(cls, dim: int) -> "GaussianFit":
        """The fit of two standard normal laws."""
        identity, ones = torch.eye(dim).double(), torch.ones(dim).double()
        return cls(identity, identity, ones, ones, ones)

    def reversed(self) -> "GaussianFit":
        return GaussianFit(
            self.target_frame, self.source_frame, self.variances, self.target_std, self.source_std
        )

    def blurred(self, epsilon: float) -> "GaussianFit":
        """The fit whose linear maps are the conditional means of the entropic plan."""
        ratio = epsilon / (2 * self.variances)
        shrink = ((1 + ratio.square()).sqrt() + ratio).rsqrt()
        frames = self.source_frame * shrink, self.target_frame * shrink
        return replace(self, source_frame=frames[0], target_frame=frames[1])

    @property
    def target_whitening(self) -> Tensor:
        """W [D, D], for which yW has the identity covariance."""
        return self.target_frame * self.variances.rsqrt()

    @property
    def matrix(self) -> Tensor:
        """The symmetric A [D, D] of the linear map x ↦ xA."""
        return self.source_frame @ self.source_frame.T

    @property
    def source_varies(self) -> Tensor:
        """Which columns varied, [D]. Maps ignore the others, which A would magnify enormously."""
        return self.source_std > 1e-12

    @property
    def linear_map(self) -> Tensor:
        return self.matrix * self.source_varies[:, None]


def covariance_root(covariance: Tensor, rows: int, ridge: Tensor) -> Tensor:
    """A Cholesky factor of the covariance, shrunk to its diagonal where rows are scarce."""
    shrunk = covariance.lerp(covariance.diagonal().diag(), min(1.0, len(covariance) / rows) ** 2)
    return torch.linalg.cholesky(shrunk + ridge.diag())
