import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch
from hypothesis import settings

import raynot
import raynot.tracking  # Turns MLflow's outward calls off before any test imports it.
from raynot.core.team import Team
from raynot.run.build import build_solver
from raynot.run.task import make_task
from raynot.startup import spare_the_collector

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
# Left at a low priority, Ray's workers starve beside the other tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
spare_the_collector()


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no core idles at the end."""
    longest = {"test_cluster", "test_costs", "test_resume", "test_studies"}
    items.sort(key=lambda item: item.path.stem not in longest)


def command(*arguments):
    return [sys.executable, "-m", "raynot", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


@contextmanager
def background(arguments, **options):
    """A process that is gone afterwards, with all that it started."""
    process = subprocess.Popen(
        list(map(str, arguments)), start_new_session=True, text=True, **options
    )
    try:
        yield process
    finally:
        kill(process)


def kill(process):
    family = []
    with suppress(psutil.Error):
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    for member in family if process.poll() is None else ():
        with suppress(psutil.Error):
            member.send_signal(signal.SIGKILL)
    process.wait()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(url):
    with suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


@contextmanager
def mlflow_ui(folder, port):
    with background(command("ui", folder, "--port", port), stderr=subprocess.DEVNULL):
        until(lambda: fetch(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def can_isolate():
    tools = all(shutil.which(tool) for tool in ("unshare", "nsenter", "strace", "ip"))
    return tools and subprocess.run(["unshare", "-rnm", "true"]).returncode == 0


isolating = pytest.mark.skipif(not can_isolate(), reason="needs unshare, nsenter, strace and ip")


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


def assert_history_is_mirrored(folder):
    """MLflow holds each check of metrics.parquet once, and no other."""
    client, name = mlflow_runs(folder.parent)[0], "validation/energy_distance"
    logged = client.get_metric_history(result_of(folder)["mlflow_run_id"], name)
    history = pyarrow.parquet.read_table(folder / "metrics.parquet").to_pydict()
    assert len(history["step"]) == 26
    assert sorted(point.step for point in logged) == history["step"]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["RAYNOT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
