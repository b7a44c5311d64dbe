"""Two workers on real Ray."""

import json
import signal
import subprocess

import psutil
import pytest
import ray
import torch
from conftest import ROOT, command, mlflow_runs, sets, small_solver
from ray.train import RunConfig, ScalingConfig
from torch.testing import assert_close

from raynot import InputError
from raynot.config.job import WEIGHTS, ClusterSettings
from raynot.core.team import Team
from raynot.distributed.cluster import connect
from raynot.distributed.rendezvous import FileRendezvous
from raynot.distributed.train import Trainer

KINDS = list(WEIGHTS)


def observe(kind, team):
    solver = small_solver({"cost.kind": kind}, team)
    for _ in range(5):
        solver.step(0.5)
    batch = solver.draw(1.0)
    gradients = [solver.gradient(move, batch) for move in solver.moves]
    return {"state": solver.snapshot(), "batch": tuple(batch), "gradients": gradients}


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")

    def work():
        rank = ray.train.get_context().get_world_rank()
        team = Team(torch.device("cpu"), rank, 2)
        torch.save({kind: observe(kind, team) for kind in KINDS}, folder / f"{rank}.pt")

    with connect(ClusterSettings(workers=2, device="cpu"), {}):
        Trainer(
            work,
            backend_config=FileRendezvous(str(folder)),
            scaling_config=ScalingConfig(num_workers=2),
            run_config=RunConfig(storage_path=str(folder)),
        ).fit()
        too_many = ClusterSettings(workers=4096, device="cpu")
        with pytest.raises(InputError, match="each needs a CPU"), connect(too_many, {}):
            pass
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("kind", KINDS)
def test_workers_hold_equal_weights_and_draw_different_data(workers, kind):
    first, second = (worker[kind] for worker in workers)
    assert_close(first["state"], second["state"], atol=0, rtol=0)
    for ours, theirs in zip(first["batch"][:3], second["batch"][:3], strict=True):
        assert ours.numel() == 0 or (ours != theirs).float().mean() > 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_two_workers_average_to_the_one_worker_gradient(workers, kind):
    first, second = (worker[kind] for worker in workers)
    alone = small_solver({"cost.kind": kind})
    for _ in range(5):
        alone.step(0.5)
    alone.restore(first["state"])
    batch = alone.draw(1.0)
    for whole, *halves in zip(batch[:3], first["batch"], second["batch"], strict=False):
        assert torch.equal(whole, torch.cat(halves))
    for move, averaged in zip(alone.moves, first["gradients"], strict=True):
        assert_close(averaged, alone.gradient(move, batch), atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_three_maps_train_from_end_to_end_on_ray_train(fit, tables):
    short = {"cluster.workers": 2, "solver.steps": 150, "networks.width": 32}
    result = fit(*tables, {"cost.kind": "stochastic_kantorovich"} | short)
    assert result.metrics["energy_distance"] < result.baselines["mean_shift"] / 2


def test_sigterm_stops_the_run_and_its_processes(runs):
    long = sets({"solver.steps": 15_000, "data.rows": 5000})
    process = subprocess.Popen(
        command("train", ROOT / "jobs/demo.yaml", *long, "--out", runs / "terminated"),
        stdout=subprocess.PIPE,
        text=True,
    )
    assert any("step 0" in line for line in process.stdout)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGTERM)
    assert process.wait(90) == 1
    saved = json.loads((runs / "terminated/result.json").read_text())
    assert saved["status"] == "stopped"
    assert mlflow_runs(runs)[0].get_run(saved["mlflow_run_id"]).info.status == "KILLED"
    _, alive = psutil.wait_procs(family, timeout=20)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
