"""CUDA graphs: a function's kernels are recorded once, and then launched all together."""

from collections.abc import Callable

import torch
from torch import Tensor

REHEARSALS = 3


class Replayed:
    """For a function that works by side effect, on tensors of fixed shapes, and never waits for
    the host. Its first few calls run as they are, which sets up libraries and compiles."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.calls = function, 0
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self.calls += 1
        if self.calls <= REHEARSALS:
            aside = torch.cuda.Stream()
            aside.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(aside):
                self.function(*inputs)
            torch.cuda.current_stream().wait_stream(aside)
            return
        if not self.inputs:
            self.inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self.function(*self.inputs)
        torch._foreach_copy_(self.inputs, list(inputs))
        self.graph.replay()
