"""Perceptrons' values and gradients together, with their derivatives written out by hand.

Training a gradient map differentiates a network twice, and autograd's route repeats passes.
Every tensor here has a first axis G, for networks that run side by side.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Jet = Callable[[Tensor, bool], tuple[Tensor, Tensor, Tensor | None]]


def silu_jet(u: Tensor, bent: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """σ(u), σ′(u) and, if `bent`, σ″(u). It uses up u."""
    gate = u.sigmoid()
    value = u * gate
    slope = value.lerp(u.new_ones(()), gate)
    if not bent:
        return value, slope, None
    return value, slope, torch.ops.aten.sigmoid_backward(u.sub_(value, alpha=2).add_(2), gate)


def relu_jet(u: Tensor, bent: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    value = u.relu()
    return value, value.sign(), u.zero_() if bent else None


class Pass(NamedTuple):
    """What is left by going through the layers h ↦ σ(u), with u = hWᵀ + b, and back."""

    value: Tensor  # f, [G, N, 1]
    gradient: Tensor  # ∇f, [G, N, D]
    hidden: list[Tensor]  # each layer's input, and then the last one's output
    slopes: list[Tensor]  # σ′(u)
    pulls: list[Tensor]  # ∂f/∂u
    bends: list[Tensor]  # σ″(u) ∂f/∂σ, if asked for


def there_and_back(v: Tensor, jet: Jet, network: Sequence[Tensor], bent: bool) -> Pass:
    """For v [G, N, D]. The `network` is the output's weight, then each layer's weight and bias."""
    last, weights, biases = network[0], network[1::2], network[2::2]
    hidden, slopes, seconds, pulls, bends = [v.to(weights[0].dtype)], [], [], [], []
    for weight, bias in zip(weights, biases, strict=True):
        value, slope, second = jet(torch.baddbmm(bias, hidden[-1], weight.mT), bent)
        hidden.append(value)
        slopes.append(slope)
        seconds.append(second)
    back = last.to(hidden[0].dtype)
    for weight, slope, second in zip(weights[::-1], slopes[::-1], seconds[::-1], strict=True):
        if second is not None:
            bends.append(second.mul_(back))
        pulls.append(slope * back)
        back = pulls[-1].bmm(weight)
    value = hidden[-1].to(v.dtype).bmm(last.mT)
    return Pass(value, back.to(v.dtype), hidden, slopes, pulls[::-1], bends[::-1])


def in_the_weights(
    network: Sequence[Tensor], here: Pass, there: Pass, a: Tensor, t: Tensor
) -> list[Tensor]:
    """The gradient of Σ a (f(there) − f(here)) + ⟨t, ∇f(here)⟩, for a [G, N, 1] and t [G, N, D]."""
    weights, dtype = network[1::2], here.hidden[0].dtype
    a, tangents, turns = a.to(dtype), [t.to(dtype)], []
    # ⟨t, ∇f⟩ is the derivative of f along t, which a forward pass carries.
    for weight, slope in zip(weights, here.slopes, strict=True):
        turns.append(tangents[-1].bmm(weight.mT))
        tangents.append(turns[-1] * slope)
    of_last = tangents[-1].addcmul_(a, there.hidden[-1] - here.hidden[-1]).sum(1, keepdim=True)

    of_layers: list[Tensor] = []
    error = -a * here.pulls[-1]  # The derivative in a layer's u, here.
    for n in reversed(range(len(weights))):
        error.addcmul_(turns[n], here.bends[n])
        errors = torch.cat([error, a * there.pulls[n], here.pulls[n]], 1)
        inputs = torch.cat([here.hidden[n], there.hidden[n], tangents[n]], 1)
        # One sum for both places, which nearly cancel: rounded apart, they would leave a bias.
        of_layers = [errors.mT.bmm(inputs), errors[:, : 2 * a.shape[1]].sum(1, True), *of_layers]
        if n:
            error = error.bmm(weights[n]).mul_(here.slopes[n - 1])
    return [of_last, *of_layers]
