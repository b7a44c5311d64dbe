"""A model as one ONNX file, with its steps and scaling inside."""

import json
import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from raynot import storage
from raynot.core.steps import Steps
from raynot.errors import InputError
from raynot.run.model import Model
from raynot.storage import Place


class Whole(nn.Module):
    """x [N, *S] in the data's units and z [N, noise.dim] to one draw [N, *S], all in float32."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        scaling, (plain, tensors) = model.transport.scaling, model.steps.state()
        self.map, self.scale = model.transport.maps["to_target"], scaling.scale
        self.means = scaling.source_mean.float(), scaling.target_mean.float()
        plain.update({name: tensor.float() for name, tensor in tensors.items()})
        self.steps = Steps(**plain)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        start = (self.steps.apply(x) - self.means[0]) / self.scale
        end = self.map(start, x.flatten(1)[:, :0] if z is None else z) * self.scale + self.means[1]
        return self.steps.undo(end[:, None], x)[:, 0]


def export(model: Model, out: Place) -> None:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"Cannot write {out}: its name must end in .onnx.")
    if find_spec("onnxscript") is None:
        raise InputError("Exporting needs onnxscript: install raynot's `onnx` extra.")
    aten = torch.ops.aten
    noise = model.transport.noise
    inputs = (torch.ones(7, *model.shape), torch.zeros(7, noise.dim))[: 1 + bool(noise.dim)]
    rows = torch.export.Dim("rows")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # Traced first, since a user's own map may take a gradient, which ONNX cannot say.
        plainly: Any = get_decompositions([aten.silu_backward, aten.threshold_backward])
        whole = Whole(model).eval()
        trace = make_fx(
            lambda *given: whole(*given),
            plainly,
            tracing_mode="symbolic",
            _allow_non_fake_inputs=True,
        )
        program = torch.onnx.export(
            trace(*inputs).eval(),
            inputs,
            input_names=["x", "z"][: len(inputs)],
            output_names=["y"],
            dynamic_shapes=[{0: rows}] * len(inputs),
            verbose=False,
        )
    assert program is not None
    about = {"columns": model.columns, "noise": vars(noise)}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in about.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    with storage.replacing(out) as path:
        program.save(path, external_data=False)
