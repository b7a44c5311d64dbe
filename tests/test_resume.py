"""Nothing is lost when things die, in one process and with real MLflow."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from conftest import (
    assert_history_is_mirrored,
    background,
    bent_pair,
    cli,
    command,
    free_port,
    isolating,
    kill,
    mlflow_runs,
    mlflow_ui,
    result_of,
    sets,
    until,
)

import raynot
from raynot import InputError
from raynot.run.folder import RunFolder
from raynot.tracking.store import Store

JOB = {
    "cost.kind": "weak",
    "networks.width": 32,
    "solver.steps": 400,
    "checkpoints.every_seconds": 0.2,
}


def weights(folder):
    return (folder / "model/weights.safetensors").read_bytes()


def checkpoints(folder):
    return sorted(folder.glob("checkpoints/step-*.pt"))


def stop_at(step):
    def watch(report):
        if report.step >= step:
            raise KeyboardInterrupt

    return watch


@pytest.fixture(scope="module")
def unbroken(fit, tables):
    return fit(*tables, JOB)


def test_a_killed_run_resumes_to_the_very_same_model(tables, runs, unbroken, fit):
    out = runs / "killed"
    train = ("train", "--source", tables[0], "--target", tables[1], *sets(JOB), "--out", out)
    with background(command(*train), stdout=subprocess.DEVNULL) as process:
        until(lambda: checkpoints(out))
        time.sleep(random.Random(0).uniform(0, 0.5))
        process.send_signal(signal.SIGSTOP)  # It is alive, and cannot finish while we look.
        with pytest.raises(InputError, match="in use by another raynot process"):
            raynot.fit(*tables, JOB, out=out)
        kill(process)
    client, run_id = mlflow_runs(runs)[0], (out / ".raynot/mlflow_run_id").read_text()
    assert client.get_run(run_id).info.status == "RUNNING"
    fit(*tables, {"solver.steps": 1})
    assert (client.get_run(run_id).info.status, result_of(out)["status"]) == ("KILLED", "stopped")

    resumed = cli(*train)
    assert "Resuming from the checkpoint at step" in resumed.stdout
    assert weights(out) == weights(unbroken.folder)
    assert result_of(out)["mlflow_run_id"] == run_id
    assert client.get_run(run_id).info.status == "FINISHED"
    assert_history_is_mirrored(out)
    assert len(checkpoints(out)) == 2


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tables, runs, unbroken):
    out, reports = runs / "damaged", []
    with pytest.raises(KeyboardInterrupt):
        raynot.fit(*tables, JOB, out=out, watch=stop_at(300))
    older, newer = checkpoints(out)
    content = bytearray(newer.read_bytes())
    content[len(content) // 2] ^= 1
    newer.write_bytes(content)
    raynot.fit(*tables, JOB, out=out, watch=reports.append)
    damaged, resuming = (report for report in reports if report.note)
    assert newer.name in damaged.note
    assert resuming.step == int(older.name.split("-")[1])
    assert weights(out) == weights(unbroken.folder)
    assert_history_is_mirrored(out)


def test_only_the_same_work_may_use_a_folder(tables, unbroken):
    before = (unbroken.folder / "result.json").read_bytes()
    with pytest.raises(InputError, match=r"cost\.gamma was 1\.0 and is now 0\.5"):
        raynot.fit(*tables, JOB | {"cost.gamma": 0.5}, out=unbroken.folder)
    with pytest.raises(InputError, match="the data is not the same"):
        raynot.fit(tables[1], tables[0], JOB, out=unbroken.folder)
    assert raynot.fit(*tables, JOB, out=unbroken.folder) == unbroken
    assert (unbroken.folder / "result.json").read_bytes() == before


def test_history_is_whole_after_an_mlflow_outage(tables, tmp_path):
    Store(tmp_path)
    port, out = free_port(), tmp_path / "run"
    long = sets(JOB | {"solver.steps": 600})
    train = command("train", "--source", tables[0], "--target", tables[1], *long, "--out", out)
    secret = os.environ | {"MLFLOW_TRACKING_URI": f"http://me:hunter2@127.0.0.1:{port}"}
    talk = {"env": secret, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    refused = subprocess.run([*train, "--dry-run"], text=True, **talk)
    assert refused.returncode == 2
    assert "MLFLOW_TRACKING_URI" in refused.stdout
    assert not out.exists()

    with ExitStack() as server:
        server.enter_context(mlflow_ui(tmp_path, port))
        with background(train, **talk) as process:
            until(lambda: checkpoints(out))
            server.close()
            until((out / "result.json").exists)
            with mlflow_ui(tmp_path, port):
                said = process.communicate()[0]
    assert process.returncode == 0
    assert_history_is_mirrored(out)
    [run] = mlflow_runs(tmp_path)[1]
    assert run.info.status == "FINISHED"
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "hunter2" not in refused.stdout + said
    assert b"hunter2" not in stored


EIGHT_AT_ONCE = """
import multiprocessing, numpy, mlflow, raynot.api
def train(barrier):
    x = numpy.random.default_rng(0).normal(size=(2, 50))
    barrier.wait()
    raynot.fit(*x, {"solver.steps": 2, "networks.width": 8})
forking = multiprocessing.get_context("fork")
barrier = forking.Barrier(8)
for _ in range(8):
    forking.Process(target=train, args=[barrier]).start()
"""


def test_eight_runs_at_once_on_a_new_store(tmp_path):
    subprocess.run([sys.executable, "-c", EIGHT_AT_ONCE], cwd=tmp_path, check=True)
    recorded = mlflow_runs(tmp_path / "runs")[1]
    assert [run.info.status for run in recorded] == ["FINISHED"] * 8
    assert len({run.data.tags["run_dir"] for run in recorded}) == 8


@isolating
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(
    tables, tmp_path, runs, unbroken
):
    (disk := tmp_path / "disk").mkdir()
    size = 2 * checkpoints(unbroken.folder)[0].stat().st_size
    script = (
        f'mount -t tmpfs -o size={size} none disk; "$@"; status=$?; cp -r disk/run .; exit $status'
    )
    train = command(
        "train", "--source", tables[0], "--target", tables[1], *sets(JOB), "--out", disk / "run"
    )
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", *train],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{runs}/mlflow.db"},
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Cannot write")
    assert "No space left on device" in done.stderr
    state, damaged = RunFolder(tmp_path / "run").last_checkpoint()
    assert state
    assert not damaged
    assert weights(raynot.fit(*tables, JOB, out=tmp_path / "run").folder) == weights(
        unbroken.folder
    )


def test_without_a_folder_given_a_stopped_run_is_found_again(runs, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{runs}/mlflow.db")
    sides, short = bent_pair(100), {"solver.steps": 10}
    with pytest.raises(KeyboardInterrupt):
        raynot.fit(*sides, short, watch=stop_at(5))
    assert [raynot.fit(*sides, short).folder.name for _ in range(2)] == ["run", "run-2"]
