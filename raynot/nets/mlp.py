"""The perceptron inside every table network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

# The function, and the gains of its input and output. SiLU(3u)/1.5 bends more sharply than SiLU,
# which halves the error of a learned map.
ACTIVATIONS = {"silu": (functional.silu, 3.0, 1 / 1.5), "relu": (functional.relu, 1.0, 1.0)}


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
        self.trunk = trunk
        sizes = [inputs] + [trunk.width] * (trunk.depth - 1)
        self.hidden = nn.ModuleList(nn.Linear(size, trunk.width) for size in sizes)
        self.output = nn.Linear(trunk.width, outputs)
        if silent:
            nn.init.zeros_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        activation, input_gain, output_gain = ACTIVATIONS[self.trunk.activation]
        dtype = self.trunk.dtype if self.training else features.dtype
        # Gains go on the weights, which are fewer than the activations.
        hidden, gain = features.to(dtype), 1.0
        for layer in self.hidden:
            assert isinstance(layer, nn.Linear)
            weight, bias = layer.weight * (input_gain * gain), layer.bias * input_gain
            hidden = activation(functional.linear(hidden, weight.to(dtype), bias.to(dtype)))
            gain = output_gain
        hidden = hidden.to(features.dtype)
        return functional.linear(hidden, self.output.weight * gain, self.output.bias)
