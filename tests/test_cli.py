"""The command line, in processes of its own."""

import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import bent_pair, cli, command, mlflow_runs, sets, write_csv

import raynot


def test_help_imports_no_heavy_library():
    timed = [sys.executable, "-X", "importtime", "-m", "raynot", "--help"]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow"}


def test_train_apply_evaluate(tables, tmp_path):
    source, target = tables
    files = ("--source", source, "--target", target)
    (tmp_path / "runs/a-to-b").mkdir(parents=True)
    (tmp_path / "runs/a-to-b/mine.txt").write_text("keep")
    trained = cli("train", *files, "--set", "solver.steps=200", cwd=tmp_path)
    assert (trained.returncode, trained.stderr) == (0, "")
    assert "Beat the linear map" in trained.stdout
    assert "step 200" in trained.stdout
    assert "\x1b" not in trained.stdout
    assert [file.name for file in (tmp_path / "runs/a-to-b").iterdir()] == ["mine.txt"]

    model = tmp_path / "runs/a-to-b-2/model"
    for flags, shape, centre in [
        ((source,), (4000, 3), 5),
        ((source, "--draws", 2), (4000, 2, 3), 5),
        ((target, "--inverse", "--mean"), (4000, 3), 0),
    ]:
        assert cli("apply", model, *flags, "--out", tmp_path / "moved.npy").returncode == 0
        moved = np.load(tmp_path / "moved.npy")
        assert moved.shape == shape
        assert moved.mean() == pytest.approx(centre, abs=0.1)

    scores = json.loads(cli("evaluate", model, *files, "--json").stdout)
    assert scores["metrics"]["energy_distance"] < scores["baselines"]["linear"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", "gone.csv"], "gone.csv does not exist"),
        (["--target", "other.csv"], "other.csv has 'age'"),
        (["--target", "holes.csv"], "(NaN) in row 8, column weight"),
        (["--target", "a.csv", "--set", "solver.stpes=5"], "Did you mean solver.steps"),
        (["--target", "s3://me:hunter2@bucket/b.csv"], "s3://***@bucket/b.csv holds credentials"),
        (["--target", "a.csv", *sets({"cost.kind": "weak", "noise.dim": 0})], "needs noise"),
        (["--target", "a.csv", "--out", "."], "already exists"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(tmp_path, flags, cause):
    x, y = bent_pair(50)
    write_csv(tmp_path / "a.csv", x)
    write_csv(tmp_path / "other.csv", y, ["height", "weight", "age"])
    y[7, 1] = np.nan
    write_csv(tmp_path / "holes.csv", y)
    # Were Ray imported, this would stand in for it and fail the run in another way.
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    before = set(tmp_path.iterdir())
    done = cli("train", "--source", "a.csv", "--set", "cluster.workers=2", *flags, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert set(tmp_path.iterdir()) == before


def test_divergence_exits_1(tables, runs):
    hopeless = sets({"solver.learning_rate": 1e6, "solver.steps": 50})
    done = cli(
        "train", "--source", tables[0], "--target", tables[1], *hopeless, "--out", runs / "d"
    )
    assert done.returncode == 1
    assert "diverged" in done.stderr


def test_on_a_terminal_there_is_a_bar_and_ctrl_c_leaves_a_true_record(tables, runs):
    screen, terminal = pty.openpty()
    files = ("--source", tables[0], "--target", tables[1], "--out", runs / "stopped")
    process = subprocess.Popen(
        command("train", *files, *sets({"solver.steps": 5000, "checkpoints.every_seconds": 0.2})),
        stdout=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    )
    os.close(terminal)
    shown = b""
    while b"step 200," not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1
    assert "━".encode() in shown
    saved = json.loads((runs / "stopped/result.json").read_text())
    assert saved["status"] == "stopped"
    assert mlflow_runs(runs)[0].get_run(saved["mlflow_run_id"]).info.status == "KILLED"
    assert raynot.load(runs / "stopped/checkpoints/best").mean(np.zeros((1, 3))).shape == (1, 3)
