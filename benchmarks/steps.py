"""The training steps by themselves: whether they ever blow up, and how near the peak they run."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from common import row, timed
from torch.utils.flop_counter import FlopCounterMode
from versus_ott import PEER_BY_DIM, problem
from versus_recipe import PROBLEMS, WEAK, draw

from raynot.core.precision import pick_dtype
from raynot.core.team import Team
from raynot.run.build import build_solver
from raynot.run.loop import train
from raynot.run.task import make_task

CPU = Team(torch.device("cpu"))
SEEDS, SHORT_SECONDS = 20, 4


def problems() -> Iterator[tuple[str, dict[str, object], object, object]]:
    for dim in PEER_BY_DIM:
        with problem(dim, 200_000, seed=0) as (folder, _):
            yield f"D = {dim}", {}, folder / "source.npy", folder / "target.npy"
    for name in PROBLEMS:
        yield name, WEAK, *draw(name, seed=0)[:2]


def stability(options: Namespace) -> None:
    row("problem", f"of {SEEDS} seeds: diverged", "blew up and recovered", "fewest steps")
    for name, settings, x, y in problems():
        loaded, diverged, recovered, steps = {}, 0, 0, []
        for seed in range(SEEDS):
            short = settings | {"seed": seed, "solver.max_seconds": SHORT_SECONDS}
            task = replace(make_task(short, x, y, loaded=loaded), brief=True)
            reports = list(train(task, CPU))
            finished = reports[-1].outcome.status == "finished"
            diverged += not finished
            recovered += finished and any("setbacks" in report.metrics for report in reports)
            steps.append(reports[-1].step)
        row(name, diverged, recovered, min(steps))


def seconds_of(work: Callable[[], object], times: int) -> float:
    work()
    return fmean(timed(work) for _ in range(times))


def rate(options: Namespace) -> None:
    """The steps of a long run at D = 64. Only the networks' products are counted."""
    square = torch.randn(2048, 2048).to(pick_dtype("auto", CPU.device))
    peak = 2 * 2048**3 / min(seconds_of(lambda: square @ square, 5) for _ in range(5))
    x, y = np.random.default_rng(0).normal(size=(2, 1_000_000, 64)).astype(np.float32)
    solver = build_solver(make_task({"solver.max_seconds": options.record_seconds}, x, y), CPU)
    solver.optimizers["potentials"].count = 10_000  # By then it finds new eigenvectors seldom.
    row("batch", "ms", "GFLOP/s", f"share of {peak / 1e9:.0f} GFLOP/s")
    for progress in (0.1, 0.5, 0.9):
        with FlopCounterMode(display=False) as counter:
            solver.gradient(solver.moves[0], solver.draw(progress))
        seconds = seconds_of(partial(solver.step, progress), 128)
        achieved = counter.get_total_flops() / seconds
        row(solver.size, 1000 * seconds, achieved / 1e9, achieved / peak)


def precision(options: Namespace) -> None:
    """What a CPU without bfloat16 loses. The two take turns, since a machine's speed drifts."""
    row("cost", "D", "ms in bfloat16", "ms in float32", "ratio")
    for kind, dim in (("strong", 16), ("strong", 64), ("weak", 2)):
        x, y = np.random.default_rng(0).normal(size=(2, 200_000, dim)).astype(np.float32)
        jobs = ({"cost.kind": kind, "solver.precision": name} for name in ("bfloat16", "float32"))
        steps = [partial(build_solver(make_task(job, x, y), CPU).step, 0.5) for job in jobs]
        low, full = np.median([[seconds_of(step, 20) for step in steps] for _ in range(9)], 0)
        row(kind, dim, 1000 * low, 1000 * full, full / low)
