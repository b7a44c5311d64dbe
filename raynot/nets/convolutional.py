"""Networks for images [N, C, H, W] with pixels in [−1, 1]. Neither uses batch statistics.

Both start by halving the image with a strided convolution, and never work at full resolution.
That takes a quarter of the memory traffic, which is what limits small convolutions.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from raynot.nets.mlp import Trunk

SMALLEST_SIDE = 4
NOISE_CHANNELS = 16
SLOPE = 0.2


def levels(shape: tuple[int, ...], width: int) -> tuple[list[int], tuple[int, int]]:
    """The channels after each halving, and the last size, whose shorter side is at most 4."""
    _, height, breadth = shape
    count = max(2, math.ceil(math.log2(min(height, breadth) / SMALLEST_SIDE)))
    channels = [width * min(2**level, 4) for level in range(count)]
    return channels, (math.ceil(height / 2**count), math.ceil(breadth / 2**count))


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    nn.init.kaiming_normal_(layer.weight, SLOPE)
    return layer


def activate(hidden: Tensor) -> Tensor:
    return functional.leaky_relu(hidden, SLOPE)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = convolution(channels, channels)

    def forward(self, hidden: Tensor) -> Tensor:
        return (hidden + activate(self.layer(hidden))) * 0.5**0.5


def halvings(inputs: int, channels: list[int]) -> nn.ModuleList:
    first = convolution(inputs, channels[0], 5, 2)
    rest = (convolution(wide, wider, 3, 2) for wide, wider in pairwise(channels))
    return nn.ModuleList([first, *rest])


def lowered(module: nn.Module, trunk: Trunk, device: torch.device) -> torch.autocast:
    """Hidden layers train in the trunk's precision, and are always evaluated in float32."""
    low = module.training and trunk.dtype != torch.float32
    return torch.autocast(device.type, torch.bfloat16, enabled=low)


class UNetMap(nn.Module):
    """T(x, z) for x [N, C, H, W] and z [N, Z].

    The noise enters the coarsest level as a small picture, which can say what goes where, and
    each finer one as a shift of its channels. With `plain` it is one more channel of the input
    instead, as published, and Z is H × W.
    """

    def __init__(self, shape: tuple[int, ...], noise_dim: int, trunk: Trunk, plain: bool) -> None:
        super().__init__()
        self.trunk, self.noise_channel = trunk, plain and noise_dim > 0
        noise_dim = 0 if plain else noise_dim
        channels, self.coarsest = levels(shape, trunk.width)
        self.down = halvings(shape[0] + self.noise_channel, channels)
        # The column of ones gives the network positions, and serves when there is no noise.
        self.sketch = nn.Linear(noise_dim + 1, NOISE_CHANNELS * math.prod(self.coarsest))
        self.spread = convolution(NOISE_CHANNELS, channels[-1])
        self.middle = nn.Sequential(*(Residual(channels[-1]) for _ in range(trunk.depth - 1)))
        finer = channels[-2::-1]
        self.up = nn.ModuleList(convolution(a, 4 * b, 1) for a, b in pairwise(channels[::-1]))
        self.shifts = nn.ModuleList(nn.Linear(noise_dim + 1, c) for c in finer)
        self.refine = nn.ModuleList(nn.Sequential(Residual(c), Residual(c)) for c in finer)
        self.output = nn.Conv2d(channels[0], 4 * shape[0], 3, padding=1)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        if self.noise_channel:
            x, z = torch.cat([x, z.reshape(-1, 1, *x.shape[2:])], 1), z[:, :0]
        z = functional.pad(z, (0, 1), value=1.0)
        with lowered(self, self.trunk, x.device):
            hidden, skips = x.contiguous(memory_format=torch.channels_last), []
            for layer in self.down:
                hidden = activate(layer(hidden))
                skips.append(hidden)
            sketch = self.sketch(z).unflatten(1, (*self.coarsest, -1)).movedim(-1, 1)
            hidden = self.middle(skips.pop() + activate(self.spread(sketch)))
            for up, shift, refine in zip(self.up, self.shifts, self.refine, strict=True):
                skip = skips.pop()
                hidden = doubled(up(hidden), skip) + skip + shift(z)[:, :, None, None]
                hidden = refine(activate(hidden))
            output = self.output(hidden)
        # A little beyond [−1, 1], so that black and white are reached with a gradient to spare.
        soft = 1.05 * doubled(output.to(x.dtype), x).tanh()
        return soft + (soft.clamp(-1, 1) - soft).detach()


def doubled(hidden: Tensor, like: Tensor) -> Tensor:
    """Four channels make one at twice the resolution, cut to the size of `like`."""
    return functional.pixel_shuffle(hidden, 2)[:, :, : like.shape[2], : like.shape[3]]


class ImagePotential(nn.Module):
    """y [N, C, H, W] ↦ unit · network(y) [N], which starts at zero."""

    def __init__(self, shape: tuple[int, ...], unit: float, trunk: Trunk) -> None:
        super().__init__()
        self.trunk, self.unit = trunk, unit
        channels, coarsest = levels(shape, trunk.width)
        self.down = halvings(shape[0], channels)
        self.blocks = nn.ModuleList(Residual(c) for c in channels)
        self.head = nn.Parameter(torch.zeros(channels[-1] * math.prod(coarsest)))

    def forward(self, y: Tensor) -> Tensor:
        with lowered(self, self.trunk, y.device):
            hidden = y.contiguous(memory_format=torch.channels_last)
            for layer, block in zip(self.down, self.blocks, strict=True):
                hidden = block(activate(layer(hidden)))
        learned = hidden.movedim(1, -1).flatten(1).to(y.dtype) @ self.head
        return self.unit * learned
