"""Lets `mlflow.pyfunc.load_model` open a logged model folder."""

import platform
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from raynot.data.output import as_cells
from raynot.data.table import Table
from raynot.run.model import Model, Request

DEFAULTS: dict[str, Any] = {"mean": False, "seed": 0, "time": 1.0}


def describe(folder: Path, run_id: str) -> None:
    """Write the file that makes a model folder an MLflow model.

    It lists no requirements: MLflow would fetch whatever has raynot's name on a public index.
    """
    from mlflow import models
    from mlflow.types import ParamSchema, ParamSpec

    kinds = {bool: "boolean", int: "long", float: "double"}
    params = ParamSchema([ParamSpec(k, kinds[type(v)], v) for k, v in DEFAULTS.items()])
    model = models.Model("model", run_id, signature=models.ModelSignature(params=params))
    version = platform.python_version()
    model.add_flavor("python_function", loader_module=__name__, python_version=version)
    model.save(str(folder / "MLmodel"))


class Predictor:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        """One draw for each row, or the mean. A frame keeps its index and its other columns."""
        moved = self.model.move_all(data, Request(**DEFAULTS | (params or {})))
        if not hasattr(data, "iloc"):
            return moved
        with ExitStack() as stack:
            table = self.model.open(stack, data, "the input")
        assert isinstance(table, Table)
        if table.head.block is not None:
            return type(data)(moved, data.index, data.columns)
        parts = (
            as_cells(piece, moved[piece.first_row :][: len(piece)], self.model.columns)
            for piece in table
        )
        frame = pa.concat_tables(parts).to_pandas().set_axis(data.index)
        features = self.model.columns or table.head.features or []
        changed = dict.fromkeys(table.head.numbers[name][0] for name in features)
        predicted = data.copy()
        for label in data.columns:
            if str(label) in changed:
                predicted[label] = frame[str(label)]
        return predicted


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(Model.load(Path(path)))
