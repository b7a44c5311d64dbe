"""The weak cost at γ = 1: raynot's defaults beside the recipe of "Neural Optimal Transport".

The error is the energy distance to held-out rows. The recipe's is the best of 20 states, and its
start is not counted. Where the exact conditional means are known, raynot's must also be as good as
that state's, since noise that ignores x could fit the target too.
"""

import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import ROOT, public_data, row, timed_training
from scipy.stats import energy_distance
from versus_ott import BUDGETS

import raynot
from raynot.config.dotted import flatten, read_tree
from raynot.config.resolve import resolve
from raynot.core.team import Team
from raynot.evaluation.distance import EnergyDistance
from raynot.evaluation.exact import mean_error
from raynot.reference.answer import Terms
from raynot.run.build import build_solver
from raynot.run.conclusion import as_model
from raynot.run.task import make_task

Errors = tuple[float, float]  # the energy distance, and the L2-UVP of the conditional means
Score = Callable[[raynot.Model], Errors]

PROBLEMS = ("gaussians", "atoms_to_circles", "single cells")
WEAK = {"cost.kind": "weak", "cost.gamma": 1.0}
ROWS, TEST_ROWS, STATES, DIRECTIONS = 200_000, 100_000, 20, 8


def in_the_plane(a: np.ndarray, b: np.ndarray) -> float:
    """The energy distance is π/2 times its mean over projections, which only takes sorting."""
    angles = np.pi * np.arange(DIRECTIONS) / DIRECTIONS
    lines = np.stack([np.cos(angles), np.sin(angles)], 1)
    return float(np.pi / 2 * np.mean([energy_distance(a @ u, b @ u) ** 2 for u in lines]))


def draw(name: str, seed: int) -> tuple[np.ndarray, np.ndarray, Score]:
    """Training rows, and a score on others."""
    generator = np.random.default_rng(seed)
    if name == "single cells":
        files = (public_data() / f"single-cell/full_cite_pcas_50_day_{day}.npy" for day in (2, 4))
        sides = [generator.permutation(np.load(file)) for file in files]
        (test, x), (real, y) = (np.split(side, [len(side) // 5]) for side in sides)
        distance = EnergyDistance(torch.tensor(real))

        def of_cells(model: raynot.Model) -> Errors:
            draws = torch.tensor(model.sample(test, 8)).unbind(1)
            return float(np.mean([distance(rows) for rows in draws])), 0.0

        return x, y, of_cells
    problem = resolve({"problem.kind": name}).problem
    test, real = problem.draw(TEST_ROWS, generator)
    answer = problem.answer(Terms(gamma=1.0), test[:512])

    def score(model: raynot.Model) -> Errors:
        error = mean_error(model.transport, torch.tensor(answer.points), torch.tensor(answer.means))
        return in_the_plane(model.sample(test)[:, 0], real), 100 * error / real.var(0).sum()

    return *problem.draw(ROWS, generator), score


def published(x: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> Iterator[raynot.Model]:
    settings = flatten(read_tree(ROOT / "jobs" / "published_recipe.yaml")) | {"seed": seed}
    task = make_task(settings, x, y)
    solver = build_solver(task, Team(torch.device("cpu")))
    for state in range(STATES):
        end = time.monotonic() + seconds / STATES
        while time.monotonic() < end:
            solver.step(state / STATES)
        yield as_model(task, solver.averaged)


def race(options: Namespace) -> None:
    errors = ("energy distance", "L2-UVP of the means")
    sooner = ("times sooner than its end", "than its best state")
    row("problem", "seed", *errors, "at", "raynot's", "raynot's", "seconds", *sooner)
    for name in options.problems or PROBLEMS:
        ratios = []
        for seed in options.seeds:
            x, y, score = draw(name, seed)
            states = [score(model) for model in published(x, y, options.seconds, seed)]
            goal = min(states)
            with tempfile.TemporaryDirectory() as scratch:
                np.save(Path(scratch, "source.npy"), x)
                np.save(Path(scratch, "target.npy"), y)
                for budget in BUDGETS:
                    seconds, run = timed_training(Path(scratch), budget, WEAK | {"seed": seed})
                    got = score(raynot.load(run))
                    if reached := got[0] <= goal[0] and got[1] <= goal[1]:
                        break
            when = (states.index(goal) + 1) * options.seconds / STATES
            ratios.append([theirs / seconds * reached for theirs in (options.seconds, when)])
            row(name, seed, *goal, when, *got, seconds, *ratios[-1])
        row(name, "median", *[""] * 6, *map(median, zip(*ratios, strict=True)))
