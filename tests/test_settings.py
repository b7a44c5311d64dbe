import re

import pytest
from conftest import ROOT

from raynot import InputError
from raynot.config.dotted import flatten, parse_assignments, read_settings
from raynot.config.job import Job
from raynot.config.resolve import dotted, resolve

MISTAKES = [
    ({"cost.gama": 1}, "Unknown setting cost.gama. Did you mean cost.gamma"),
    ({"solvr.steps": 1}, "Unknown setting solvr.steps. Did you mean solver.steps"),
    ({"gamma": 1}, "Did you mean cost.gamma"),
    ({"cost": "weak"}, "cost is a section"),
    ({"cost.kind": "week"}, "cost.kind: .*'weak'.*not 'week'"),
    ({"cost.gamma": 0.5}, "no effect on the strong cost"),
    ({"cost.kind": "weak", "cost.gamma": float("nan")}, "cost.gamma: .*finite"),
    ({"cost.kind": "weak", "noise.dim": 0}, "needs noise"),
    ({"cost.kind": "weak", "solver.draws": 1}, "solver.draws must be at least 2"),
    ({"cost.kind": "weak", "solver.method": "expectile"}, "for the strong quadratic cost"),
    ({"cost.kind": "weak", "cost.epsilon": 1}, "no effect on the weak cost.*entropic"),
    ({"cost.kind": "weak", "cost.ground": "euclidean"}, "Only the strong cost"),
    ({"cost.p": 3}, "unless cost.ground is p_norm"),
    ({"cost.kind": "kernel", "cost.gamma": 2}, "cost.gamma ≤ 1"),
    ({"cost.kind": "entropic", "cost.epsilon": 0}, "cost.epsilon > 0"),
    ({"cost.kind": "entropic", "noise.kind": "sphere"}, "must be normal"),
    ({"cost.kind": "entropic", "networks.form": "plain"}, "exact density"),
    ({"cost.kind": "entropic", "problem.kind": "atoms_to_circles"}, "target with a density"),
    ({"cost.kind": "stochastic_kantorovich", "networks.form": "plain"}, "three maps"),
    ({"solver.ramp_start": 0.6, "solver.ramp": 0.6}, "never end"),
    ({"solver.steps": 0}, "solver.steps: .*greater than or equal to 1"),
    ({"solver.batch_size": 3, "cluster.workers": 2}, "at least 2 rows"),
    ({"problem.kind": "gaussians", "problem.source_std": [1]}, "same length"),
    ({"name": "../elsewhere"}, "name: "),
]


@pytest.mark.parametrize(("settings", "message"), MISTAKES)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(settings)


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_jobs_resolve_to_a_fixed_point(path):
    shapes = [(1, 28, 28)] * 2 if path.stem.startswith("mnist") else [(2,), (70,)]
    job = resolve(read_settings(path), shapes[0], rows=10**6)
    assert resolve(dotted(job), shapes[1], rows=50) == job


def test_assignments_are_typed_and_later_ones_win():
    given = ["solver.learning_rate=1", "solver.learning_rate=1e-4", "solver={betas: [0, 0.9]}"]
    solver = resolve(parse_assignments(given)).solver
    assert (solver.learning_rate, solver.betas) == (1e-4, (0, 0.9))


def test_a_section_written_twice_is_refused(tmp_path):
    (tmp_path / "job.yaml").write_text("solver:\n  steps: 5\nsolver:\n  draws: 3\n")
    with pytest.raises(InputError, match='duplicate key "solver"'):
        read_settings(tmp_path / "job.yaml")
    with pytest.raises(InputError, match="given twice"):
        flatten({"solver": {"steps": 5}, "solver.steps": 6})


def test_asking_for_inner_steps_or_noise_chooses_the_maximin_game():
    assert resolve({}).solver.method == "expectile"
    assert resolve({"solver.inner_steps": 5}).solver.method == "maximin"
    assert resolve({"noise.dim": 2}).solver.method == "maximin"


def test_the_default_batch_does_not_depend_on_the_workers():
    assert resolve({"cluster.workers": 3}).solver.batch_size == resolve({}).solver.batch_size


def test_the_manual_lists_every_setting_and_no_other():
    rows = re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(dotted(Job()))
