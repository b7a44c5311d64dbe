"""Search spaces, and how their trials are ranked."""

from types import SimpleNamespace

import pytest
from conftest import PROBLEM, ROOT
from hypothesis import given
from hypothesis import strategies as st

from raynot import InputError, api
from raynot.config.dotted import parse_assignments
from raynot.config.space import Ablation, Sweep, read_space
from raynot.distributed.search import Search
from raynot.run.folder import RunFolder
from raynot.study.ranking import EarlyStopping, Ranking, Score, rung_at
from raynot.study.summary import as_text
from raynot.study.sweep import SweepPlan

WEAK = PROBLEM | {"cost.kind": "weak"}
GAMMA = {"cost.gamma": {"low": 0, "high": 2}}


def sweep(search, *overrides, **more):
    return read_space(Sweep, {"job": WEAK, "search": search} | more, parse_assignments(overrides))


@pytest.mark.parametrize("path", sorted((ROOT / "search_spaces").iterdir()), ids=lambda p: p.stem)
def test_shipped_spaces_are_valid(path):
    tree = api.as_tree(path)
    space = read_space(Sweep if "search" in tree else Ablation, tree, {"trials": 8})
    assert (space.name, space.trials) == (path.stem, 8)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"cost.gama": [1]}, "Did you mean cost.gamma"),
        ({"cost.gamma": {"low": 2, "high": 1}}, r"search.cost.gamma: low \(2\) is above high"),
        ({"cost.gamma": {"low": 0, "high": 1, "log": True}}, "must start above 0"),
        ({"cost.gamma": {"low": -1, "high": 1}}, "cost.gamma: .*greater than or equal to 0"),
        ({"cost.gamma": {"min": 0, "max": 1}}, "must be a list of choices, or {low"),
        ({"noise.dim": {"low": 1, "high": 2.5}}, "noise.dim: .*integer"),
        ({"noise.dim": [0, 4], "cost.gamma": [0, 1]}, "needs noise"),
        ({"noise": [{"kind": "sphere", "dim": 8}]}, "whole sections"),
        ({"data.seed": [0, 1]}, "share one held-out sample"),
        ({"cluster.workers": [1, 2]}, "same for every trial"),
    ],
)
def test_a_bad_key_or_range_is_refused(search, message):
    with pytest.raises(InputError, match=message):
        sweep(search)


def test_a_setting_given_on_the_command_line_is_fixed_for_every_trial():
    assert list(sweep(GAMMA | {"noise.dim": [1, 2]}, "job.noise.dim=8").search) == ["cost.gamma"]
    assert sweep(GAMMA, "search.cost.gamma=[1, 2]").search == {"cost.gamma": [1, 2]}
    tree = {"job": WEAK, "arms": {"γ 0.5": {"cost": {"gamma": 0.5}, "solver.steps": 9}}}
    ablation = read_space(Ablation, tree, {"job.solver.steps": 200})
    assert list(ablation.cases()) == [("γ 0.5", {"cost.gamma": 0.5})]


def test_ranges_include_both_ends_and_take_the_settings_type():
    space = sweep(GAMMA | {"noise": {"dim": {"low": 1, "high": 3}}, "solver.betas": [[0, 0.9]]})
    search = Search(Ranking(space), [])
    choices = [search.ask(number) for number in range(40)]
    assert {choice["noise.dim"] for choice in choices} == {1, 2, 3}
    assert len({choice["cost.gamma"] for choice in choices}) == 40
    assert choices[0]["solver.betas"] == [0, 0.9]


def test_trials_share_one_sample_and_never_hold_the_test_rows(tmp_path):
    study = api.as_study(Sweep, {"job": WEAK, "search": GAMMA, "trials": 3}, {}, None, None)
    plan = SweepPlan(study.space, RunFolder(tmp_path), study.make_task, Search)
    [data] = {id(e.task.data): e.task.data for e in next(plan.stages())}.values()
    unseen = {tuple(row) for row in study.tasks[0].data.target.test}
    held = [data.target.train, data.target.validation, data.target.test]
    assert unseen.isdisjoint(tuple(row) for part in held for row in part)


def test_trials_of_different_costs_get_equal_updates(tmp_path):
    search = {"cost.kind": ["weak", "strong", "entropic"]}
    study = api.as_study(Sweep, {"job": PROBLEM, "search": search, "trials": 8}, {}, None, None)
    plan = SweepPlan(study.space, RunFolder(tmp_path), study.make_task, Search)
    solvers = [errand.task.job.solver for errand in next(plan.stages())]
    assert len({solver.inner_steps for solver in solvers}) == 2
    assert len({solver.steps * (solver.inner_steps + 1) for solver in solvers}) == 1


def test_changes_that_an_ablation_would_ignore_are_refused():
    path = ROOT / "search_spaces/monge_limit.yaml"
    with pytest.raises(InputError, match="Arms cannot be changed"):
        api.as_study(Ablation, path, {"arms.strong": None}, None, None)
    with pytest.raises(InputError, match="varies problem.kind"):
        api.as_study(Ablation, path, {}, "a.csv", "b.csv")


def trials(points, status="finished"):
    return [
        SimpleNamespace(status=status, metrics={"energy_distance": fit, "diversity": diversity})
        for fit, diversity in points
    ]


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_the_front_is_what_nothing_dominates(points):
    front = Ranking(sweep(GAMMA)).best(trials(points) + trials([(-1, 9)], "diverged"))
    beaten = {p for p in points for q in points if q != p and q[0] <= p[0] and q[1] >= p[1]}
    assert {tuple(trial.metrics.values()) for trial in front} == points - beaten


def test_a_wanted_diversity_or_a_fixed_cost_gives_one_winner():
    easy, near, nearer, far = field = trials([(0.1, 0.0), (0.3, 0.46), (0.4, 0.5), (0.2, 0.9)])
    assert Ranking(sweep(GAMMA, "wanted.diversity=0.5")).winners(field) == [near]
    assert Ranking(sweep(GAMMA, "wanted={diversity: 0.52, tolerance: 0.01}")).winners(field) == [
        nearer
    ]
    assert Ranking(sweep({"noise.dim": [1, 2]})).winners(field) == [easy]
    assert Ranking(sweep(GAMMA)).winners(field) == [easy, far]


def test_early_stopping_is_fair_to_harder_problems_and_waits_out_the_ramp():
    stopping = EarlyStopping()
    assert not any(stopping.stops(n, 1, Score(1.0, -0.2), 0.1) for n in range(3))
    assert stopping.stops(3, 1, Score(2.0, -0.1), 0.1)
    assert not stopping.stops(4, 1, Score(1.05, -0.1), 0.1)
    assert not stopping.stops(5, 1, Score(2.0, -0.9), 0.1)
    assert [rung_at(progress, 0.7) for progress in (0.7, 0.75, 0.9, 1)] == [0, 1, 2, 0]


def test_an_arms_name_stays_text():
    assert as_text("a|b\n<img src=x>") == r"a\|b \<img src=x\>"
