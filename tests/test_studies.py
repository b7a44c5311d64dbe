"""Sweeps and ablations on real Ray, with real MLflow and a real browser."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import urljoin

import optuna
import pandas as pd
import pytest
import ray
from conftest import (
    PROBLEM,
    ROOT,
    background,
    cli,
    command,
    free_port,
    kill,
    mlflow_runs,
    mlflow_ui,
    result_of,
    until,
)
from playwright.sync_api import expect, sync_playwright

import raynot
from raynot.config.job import ClusterSettings
from raynot.config.space import Space
from raynot.distributed.cluster import connect
from raynot.distributed.runner import Order
from raynot.distributed.tune import run_trials
from raynot.run.task import make_task

PARENT = "mlflow.parentRunId"
SWEEP = """
trials: 8
winners: 2
reruns: 1
job:
  problem: {kind: gaussian_to_mixture, dim: 2}
  data: {rows: 2000}
  cost: {kind: weak}
  networks: {width: 32}
  solver: {steps: 100}
search:
  cost.gamma: {low: 0.5, high: 3}
  solver.inner_steps: {low: 1, high: 3}
  solver.learning_rate: [0.006, 0.004, 1.0e+6]
"""


def family(runs, parent_id):
    everything = mlflow_runs(runs)[1]
    return everything, [run for run in everything if run.data.tags.get(PARENT) == parent_id]


def test_a_sweep_is_killed_resumed_and_extended(tmp_path):
    (tmp_path / "space.yaml").write_text(SWEEP)
    out = tmp_path / "runs/space"

    def done():
        return {file: file.stat().st_mtime_ns for file in out.glob("trials/*/result.json")}

    with background(
        command("sweep", "space.yaml"), cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as process:
        until(lambda: len(done()) >= 3)
        kill(process)
    before = done()
    assert len(before) < 8
    resumed = cli("sweep", "space.yaml", "--set", "trials=12", cwd=tmp_path)
    assert (resumed.returncode, resumed.stderr) == (0, "")
    assert f"{len(before)} of 12 trials are done" in resumed.stdout
    assert "TrialRunner" not in resumed.stdout  # Tune's own banner
    assert before.items() <= done().items()

    trials = pd.read_parquet(out / "trials.parquet")
    assert list(trials["trial"]) == list(range(12))
    assert trials["cost.gamma"].is_unique
    assert set(trials["solver.steps"] * (trials["solver.inner_steps"] + 1)) == {300}
    assert list(trials["status"] == "diverged") == list(trials["solver.learning_rate"] == 1e6)
    assert set(trials["status"]) >= {"finished", "diverged"}
    winners = trials[trials["winner"]]
    assert set(winners["status"]) == {"finished"}
    for number, searched in zip(winners["trial"], winners["energy_distance"], strict=True):
        assert raynot.load(out / f"winners/{number:03}").sample([[0, 0]]).shape == (1, 1, 2)
        assert (
            result_of(out / f"reruns/{number:03}-seed-1")["metrics"]["energy_distance"] != searched
        )
    study = optuna.load_study(study_name="space", storage=f"sqlite:///{out}/optuna.db")
    assert {t.number for t in study.best_trials} == set(trials[trials["best"]]["trial"])
    assert {file.name for file in (out / "figures").iterdir()} == {"front.png", "importances.png"}

    everything, children = family(tmp_path / "runs", result_of(out)["mlflow_run_id"])
    assert len(everything) == 13
    assert {run.info.run_id for run in children} == set(trials["mlflow_run_id"])
    assert "RUNNING" not in {run.info.status for run in everything}
    assert (
        len({frozenset(run.data.metrics) for run in children if run.info.status == "FINISHED"}) == 1
    )


@pytest.fixture(scope="module")
def cluster():
    """One Ray of two CPUs, for all the tests below."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raynot.distributed.cluster.usable_cpus", lambda: 2)
        with connect(ClusterSettings(workers=2, device="cpu"), {}) as connected:
            yield connected


def test_a_sweep_gives_up_when_every_trial_fails_alike(cluster, runs):
    def works_only_on_the_driver(x, y, driver=os.getpid()):  # noqa: B008
        if os.getpid() != driver:
            raise ImportError("no module named spam")
        return (x - y).abs().sum(1)

    space = {"trials": 50, "job": PROBLEM, "search": {"networks.width": {"low": 4, "high": 64}}}
    result = raynot.sweep(space, cost=works_only_on_the_driver, out=runs / "hopeless")
    assert result.status == "failed"
    assert "no module named spam" in result.verdict
    children = family(runs, result.mlflow_run_id)[1]
    assert len(children) == len(result.trials) < 8
    assert "RUNNING" not in {run.info.status for run in children}


def test_a_trial_whose_process_dies_is_run_again(cluster, runs, tmp_path):
    def dies_once(x, y, driver=os.getpid()):  # noqa: B008
        if os.getpid() != driver and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return (x - y).abs().sum(1)

    space = {
        "seeds": 1,
        "job": PROBLEM | {"solver.steps": 10},
        "arms": {"z=1 (+)": {"noise.dim": 1}},
    }
    result = raynot.ablate(space, cost=dies_once, out=runs / "revived")
    assert (tmp_path / "died").exists()
    assert [run.info.status for run in family(runs, result.mlflow_run_id)[1]] == ["FINISHED"]
    assert mlflow_runs(runs)[0].get_run(result.mlflow_run_id).info.status == "FINISHED"
    with pytest.raises(raynot.InputError, match="the set of arms was"):
        raynot.ablate(
            space | {"arms": space["arms"] | {"as is": {}}}, cost=dies_once, out=result.folder
        )


def test_trials_that_fall_behind_are_stopped_early(cluster, runs):
    job = PROBLEM | {"solver.steps": 100, "networks.width": 32}
    search = {"solver.learning_rate": [0.01, 0.012, 0.015, 1e-7]}
    result = raynot.sweep(
        {"trials": 10, "reruns": 1, "job": job, "search": search}, out=runs / "early"
    )
    stopped = [row for row in result.trials if row["stopped_early"]]
    assert 1e-7 in {row["solver.learning_rate"] for row in stopped}
    assert all(row["step"] < 100 and not row["winner"] for row in stopped)


class Impatient:
    """Orders endless two-worker trials, and stops each as soon as it has begun to train."""

    def __init__(self, count):
        task = make_task(
            PROBLEM | {"cluster.workers": 2, "solver.max_seconds": 100, "solver.compile": False}
        )
        self.waiting = [
            Order(str(n), replace(task, brief=True), None, (0.01,)) for n in range(count)
        ]
        self.stopped = []

    @property
    def is_over(self):
        return not self.waiting

    def next(self):
        return self.waiting.pop()

    def hear(self, name, reports):
        assert reports[-1].outcome is None
        self.stopped += [name] * (reports[-1].step > 0)
        return reports[-1].step == 0


@pytest.mark.slow
def test_two_worker_trials_that_are_stopped_free_a_two_cpu_cluster(cluster):
    run_trials(cluster, Space(), 2, director := Impatient(2))
    assert sorted(director.stopped) == ["0", "1"]
    assert until(lambda: ray.available_resources().get("CPU") == 2, seconds=30)


@pytest.fixture(scope="module")
def ablation(cluster, runs):
    short = {"trials": 5, "job.solver.steps": 100, "job.networks.width": 32, "job.data.rows": 5000}
    changes = short | {"grid.problem.source_std": [[2.0, 0.5]]}
    return raynot.ablate(
        ROOT / "search_spaces/stochastic_kantorovich.yaml", changes, out=runs / "sk"
    )


def test_an_ablation_sums_up_its_arms_beside_the_exact_values(ablation):
    rows = {row["label"].split(",")[0]: row for row in ablation.summary.rows()}
    assert list(rows) == ["SM", "SK 0", "SK 0.3", "SK 0.6", "SK 0.9"]
    assert rows["SM"]["exact/objective"] == pytest.approx(rows["SK 0.3"]["exact/objective"])
    assert rows["SK 0.9"]["objective"] < rows["SK 0"]["objective"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_an_ablation_can_be_compared_in_the_mlflow_ui(ablation, runs, tmp_path):
    experiment = mlflow_runs(runs)[0].get_run(ablation.mlflow_run_id).info.experiment_id
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with mlflow_ui(runs, free_port()) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page.goto(f"{url}/#/experiments/{experiment}/runs?workflowType=machine_learning")
        compare_children(page, tmp_path)
        open_figure(
            page, f"{url}/#/experiments/{experiment}/runs/{ablation.mlflow_run_id}", tmp_path
        )


def compare_children(page, pictures):
    parent = page.get_by_role("row").filter(has=page.get_by_role("link", name="sk", exact=True))
    parent.get_by_role("button").first.click()
    children = page.get_by_role("row").filter(has_text=re.compile(r"00\d S[KM]"))
    expect(children).to_have_count(5)
    for child in children.all():
        child.get_by_role("checkbox", name="toggle row selection").check()
    page.screenshot(path=pictures / "children.png")
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 5 Runs").first).to_be_visible()
    for name in ("cost.source_gamma", "objective", "exact/objective"):
        expect(
            page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).first
        ).to_be_attached()
    page.screenshot(path=pictures / "comparison.png")
    child = page.get_by_role("link", name=re.compile(r"^[0-9a-f]{32}$")).first.get_attribute("href")
    show_artifact(page, urljoin(page.url, child), "figures/transport.png")


def open_figure(page, run_url, pictures):
    page.goto(run_url)
    expect(page.get_by_role("cell", name=re.compile(r"SK 0\.9")).first).to_be_visible()
    page.screenshot(path=pictures / "summary.png")
    show_artifact(page, run_url, "figures/ablation.png")
    page.screenshot(path=pictures / "figure.png")


def show_artifact(page, run_url, path):
    page.goto(f"{run_url}/artifacts/{path}")
    page.wait_for_function("[...document.images].some(image => image.naturalWidth > 900)")
