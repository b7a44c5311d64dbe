"""The perceptron inside every table network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from raynot.core.derivatives import Jet, relu_jet, silu_jet


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    jet: Jet
    input_gain: float = 1.0
    output_gain: float = 1.0


# SiLU(3u)/1.5 bends more sharply than SiLU, which halves the error of a learned map.
ACTIVATIONS = {
    "silu": Activation(functional.silu, silu_jet, 3.0, 1 / 1.5),
    "relu": Activation(functional.relu, relu_jet),
}


@dataclass(frozen=True)
class Trunk:
    """The hidden layers. They train in `dtype`; weights and all evaluation stay float32."""

    width: int
    depth: int
    activation: str = "silu"
    dtype: torch.dtype = torch.float32


class MLP(nn.Module):
    """[N, inputs] → [N, outputs]. With `silent`, it starts as the zero function."""

    def __init__(self, inputs: int, outputs: int, trunk: Trunk, silent: bool = True) -> None:
        super().__init__()
        self.dtype, self.activation = trunk.dtype, ACTIVATIONS[trunk.activation]
        sizes = [inputs] + [trunk.width] * (trunk.depth - 1)
        self.hidden = nn.ModuleList(nn.Linear(size, trunk.width) for size in sizes)
        self.output = nn.Linear(trunk.width, outputs)
        if silent:
            nn.init.zeros_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        last, *layers = self.in_effect(self.weights(), features.dtype)
        hidden = features.to(layers[0].dtype)
        for weight, bias in zip(layers[::2], layers[1::2], strict=True):
            hidden = self.activation.function(functional.linear(hidden, weight, bias))
        return functional.linear(hidden.to(features.dtype), last, self.output.bias)

    def weights(self) -> list[Tensor]:
        """The output's weight, and then each hidden layer's weight and bias."""
        return [self.output.weight, *self.hidden.parameters()]

    def in_effect(self, weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        """`weights` with the gains, which are cheaper to put there than on the activations."""
        _, _, into, out_of = self.activation
        gains = [into, into] + [into * out_of, into] * (len(self.hidden) - 1)
        dtype = self.dtype if self.training else dtype
        layers = (
            (tensor * gain).to(dtype) for tensor, gain in zip(weights[1:], gains, strict=True)
        )
        return [weights[0] * out_of, *layers]
