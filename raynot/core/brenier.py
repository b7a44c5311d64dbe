"""Maps that are gradients of potentials, as the strong quadratic cost's optimal map is."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from raynot.core.derivatives import Jet, Pass, in_the_weights, there_and_back


class Reading(NamedTuple):
    """Potentials at points y [G, N, D]. Autograd knows nothing of it."""

    value: Tensor  # up to a constant, [G, N, 1]
    gradient: Tensor  # [G, N, D]
    v: Tensor
    inside: Pass


class Potentials(NamedTuple):
    """G potentials side by side: y ↦ ½ yᵀHy + unit · (½ vᵀQv + MLP(v)), with v = y · frame.

    Small networks spend their time on dispatching operations, and so they share that cost.
    """

    jet: Jet
    curvature: Tensor  # H, [G, D, D]
    frame: Tensor  # [G, D, D]
    unit: Tensor  # [G, 1, 1]
    quadratic: Tensor  # Q, symmetric, [G, D, D]
    network: Sequence[Tensor]  # the MLP's weights, as `there_and_back` takes them

    @torch.no_grad()
    def at(self, y: Tensor, bent: bool = False) -> Reading:
        v, fixed = y.bmm(self.frame), y.bmm(self.curvature)
        linear, inside = v.bmm(self.quadratic), there_and_back(v, self.jet, self.network, bent)
        learned = inside.value.add((linear * v).sum(2, keepdim=True), alpha=0.5)
        value = (self.unit * learned).add((fixed * y).sum(2, keepdim=True), alpha=0.5)
        gradient = fixed.baddbmm(linear + inside.gradient, self.unit * self.frame.mT)
        return Reading(value, gradient, v, inside)

    def stand_in(self, here: Reading, there: Reading, a: Tensor, t: Tensor) -> Tensor:
        """A number with the gradient, in the weights, of Σ a (ψ(there) − ψ(here)) + ⟨t, ∇ψ(here)⟩.

        `here` must be `bent`. a is [G, N, 1], and t [G, N, D].
        """
        with torch.no_grad():
            a, t = self.unit * a, t.bmm(self.unit * self.frame)
            of_here = t.addcmul(a, here.v, value=-0.5).mT.bmm(here.v)
            gradients = [of_here.baddbmm_((a * there.v).mT, there.v, alpha=0.5)]
            gradients += in_the_weights(self.network, here.inside, there.inside, a, t)
        pairs = zip((self.quadratic, *self.network), gradients, strict=True)
        return torch.stack([(weight * gradient).sum().float() for weight, gradient in pairs]).sum()


class Stackable(Protocol):
    def beside(self, *others: Any) -> Potentials:
        """This potential, and others of its shape."""


class GradientMap(nn.Module):
    """The deterministic map T(x, z) = ∇ψ(x), which reads only the columns in `heeded`."""

    heeded: Tensor

    def __init__(self, potential: Stackable, heeded: Tensor) -> None:
        super().__init__()
        self.register_buffer("heeded", heeded)
        self.potential = potential

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.potential.beside().at((x * self.heeded)[None]).gradient[0]
