import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch
from hypothesis import settings

import raynot
import raynot.tracking  # Turns MLflow's outward calls off before any test imports it.
from raynot.core.team import Team
from raynot.run.build import build_solver
from raynot.run.task import make_task

ROOT = Path(__file__).parent.parent
COLUMNS = ["height", "weight", "dose"]
ALONE = Team(torch.device("cpu"))
PROBLEM = {"problem.kind": "gaussian_to_mixture", "problem.dim": 2, "data.rows": 2000}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
# A second thread gains these small networks little, and on a busy machine it stalls the first.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def command(*arguments):
    return [sys.executable, "-m", "raynot", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def sets(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def bent_pair(rows, seed=0):
    """A Gaussian, and a target with two clusters that no linear map reaches."""
    generator = np.random.default_rng(seed)
    x, y = generator.normal(size=(2, rows, 3))
    y[:, 0] = 0.4 * y[:, 0] + generator.choice([-2, 2], rows)
    return x, y + 5


def write_csv(path, rows, columns=COLUMNS):
    pyarrow.csv.write_csv(pa.table(list(rows.T), names=columns), path)
    return path


def small_solver(settings, team=ALONE):
    small = {"networks.width": 16, "networks.depth": 2, "solver.precision": "float32"}
    return build_solver(make_task(PROBLEM | small | settings), team)


def mlflow_runs(folder):
    from mlflow import MlflowClient

    from raynot.tracking.store import local_uri

    client = MlflowClient(local_uri(folder))
    return client, client.search_runs([client.get_experiment_by_name("raynot").experiment_id])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """One folder of runs, since each new MLflow store takes seconds to create."""
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def fit(runs):
    def fit(source, target, settings, **options):
        out = runs / f"run-{len(list(runs.iterdir()))}"
        return raynot.fit(source, target, settings, out=out, **options)

    return fit


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    x, y = bent_pair(4000)
    return write_csv(folder / "a.csv", x), write_csv(folder / "b.csv", y)


@pytest.fixture(scope="session")
def strong(fit, tables):
    return fit(*tables, {"solver.steps": 300})


@pytest.fixture(scope="session")
def weak(fit, tables):
    return fit(*tables, {"cost.kind": "weak", "solver.steps": 200})


@pytest.fixture(scope="session")
def public_data():
    if "RAYNOT_DATA" not in os.environ:
        pytest.skip("RAYNOT_DATA does not name the folder of public data")
    return Path(os.environ["RAYNOT_DATA"])
