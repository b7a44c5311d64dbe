"""Every cost against its exact answer, with default settings, on several seeds.

Each seed draws new data too. Runs go side by side, one core each. A row gives the worst figure
among the seeds and, in brackets, the limit that it must stay within.
"""

import argparse
import functools
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from scipy.stats import qmc

import raynot
from raynot import reference
from raynot.config.dotted import parse_assignments
from raynot.config.resolve import resolve
from raynot.data.problems import Problem
from raynot.reference.answer import Terms

Figures = dict[str, tuple[float, float]]  # name → (measured, limit)
Check = Callable[[raynot.Result, Problem], Figures]


def percent_off(result: raynot.Result, name: str, limit: float) -> tuple[float, float]:
    return 100 * abs(result.metrics[name] / result.exact[name] - 1), limit


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of the points nearest to each centre, and each point's distance from its own."""
    distances = np.linalg.norm(points.reshape(-1, 1, 2) - centres, axis=2)
    counts = np.bincount(distances.argmin(1), minlength=len(centres))
    return counts / counts.sum(), distances.min(1)


def weak_gaussians(result: raynot.Result, problem: Problem) -> Figures:
    variance = np.square(problem.target_std).sum()
    x, _ = problem.draw(200_000, np.random.default_rng(99))
    std = result.model.sample(x).std((0, 1))
    errors = {k: abs(result.metrics[f"{k}_error"]) for k in ("objective", "conditional_variance")}
    return {
        "std %": (100 * np.abs(std / problem.target_std - 1).max(), 2),
        "value, % of Var": (100 * errors["objective"] / variance, 2),
        "conditional variance, % of Var": (100 * errors["conditional_variance"] / variance, 2),
    }


def rings(result: raynot.Result, problem: Problem) -> Figures:
    atoms, centres = np.array(problem.atoms), np.array(problem.centres)
    draws = result.model.sample(atoms, 500_000)  # Fewer leave noise of 1% in a small value.
    means = problem.answer(Terms(gamma=1.0), atoms).means
    shares, distances = nearest_centre(draws, centres)
    value = 0.5 * np.square(atoms - draws.mean(1)).sum(1).mean()  # The weak cost at γ = 1.
    return {
        "value %": (100 * abs(value / result.exact["objective"] - 1), 2),
        "means": (np.linalg.norm(draws.mean(1) - means, axis=1).max(), 0.1),
        "shares": (np.abs(shares - 1 / len(centres)).max(), 0.02),
        "% beyond 0.2": (100 * np.mean(distances > 0.2), 5),
        # A filled disc would put 25% there.
        "% inside half the radius": (100 * np.mean(distances < problem.radius / 2), 8),
    }


def entropic_gaussians(result: raynot.Result, problem: Problem) -> Figures:
    names = ("cross_covariance", "conditional_covariance")
    return {f"{n.replace('_', ' ')} %": (100 * result.metrics[f"{n}_error"], 3) for n in names}


def eight_modes(result: raynot.Result, problem: Problem) -> Figures:
    x, _ = problem.draw(100_000, np.random.default_rng(99))
    shares, _ = nearest_centre(result.model.sample(x), problem.centres)
    return {
        "transport cost %": percent_off(result, "transport_cost", 3),
        "shares": (np.abs(shares - 1 / 8).max(), 0.02),
    }


def two_sided(result: raynot.Result, problem: Problem) -> Figures:
    x, y = problem.draw(400_000, np.random.default_rng(99))
    xs, ys = (torch.from_numpy(side) for side in result.model.pairs(x, draws=4))
    cost = result.model.job.cost.build()
    value = float(cost.between(xs, ys).mean())
    sides = ((xs.numpy(), x), (ys.numpy(), y))
    std = max(np.abs(ours.std((0, 1)) / real.std(0) - 1).max() for ours, real in sides)
    return {
        "value %": (100 * abs(value / result.exact["objective"] - 1), 3),
        "std %": (100 * std, 2),
        "dual estimate %": (100 * abs(result.metrics["dual_estimate"] / value - 1), np.inf),
    }


def monge(result: raynot.Result, problem: Problem) -> Figures:
    return {
        "diversity %": (100 * result.metrics["diversity"], 0.1),
        "L2-UVP": (result.metrics["l2_uvp"], 0.5),
    }


def no_monge_map(result: raynot.Result, problem: Problem) -> Figures:
    floors = result.metrics["energy_distance"] / result.baselines["floor"]
    return {
        "diversity %": (100 * result.metrics["diversity"], np.inf),
        "energy distance": (result.metrics["energy_distance"], np.inf),
        "floor over energy distance": (1 / max(floors, 1e-9), 1),
    }


def kernel(result: raynot.Result, problem: Problem) -> Figures:
    return {
        "value %, 512 points": percent_off(result, "objective", 3),
        "value %, 2,048 points": (100 * abs(result.metrics["objective"] / fine(problem) - 1), 3),
    }


@functools.cache
def fine(problem: Problem) -> float:
    """The kernel value on a finer cloud than a run solves by itself."""
    first, second = (qmc.Sobol(problem.uniforms, seed=seed).random(2048) for seed in (0, 1))
    return reference.discrete_kernel(problem.source(first), problem.target(second), 1.0).value


def cases() -> dict[str, tuple[dict[str, object], Check]]:
    def job(problem: str, kind: str, **weights: object) -> dict[str, object]:
        return {"problem.kind": problem, "cost.kind": kind} | {
            f"cost.{name}": weight for name, weight in weights.items()
        }

    def layout(atoms: list, centres: list) -> dict[str, object]:
        return {"problem.atoms": atoms, "problem.centres": centres}

    circles = job("atoms_to_circles", "weak")
    four_to_seven = layout(
        [(-1.4, 1.0), (-0.5, -1.3), (0.6, 0.3), (1.8, 1.4)],
        [(-1.9, -0.2), (-1.0, 1.7), (-0.7, 0.4), (0.2, -0.8), (0.5, 1.2), (1.4, -1.5), (1.7, 0.3)],
    )
    three_to_six = layout(
        [(-1.5, -0.9), (0.1, 1.3), (1.6, -0.4)],
        [(-1.7, 0.8), (-0.9, -1.4), (-0.3, 0.2), (0.7, 1.8), (0.9, -1.0), (1.8, 0.7)],
    )
    # The defaults were chosen without these two.
    five_to_four = layout(
        [(-1.7, 1.1), (-1.2, -1.3), (0.2, 0.1), (1.0, 1.6), (1.7, -0.8)],
        [(-1.3, -0.1), (-0.2, 1.4), (0.4, -1.2), (1.5, 0.5)],
    )
    six_to_three = layout(
        [(-1.8, -0.7), (-1.0, 1.2), (-0.2, -0.3), (0.5, 1.7), (1.1, -1.4), (1.9, 0.6)],
        [(-1.1, 0.2), (0.6, -0.9), (0.9, 1.1)],
    )
    table = {
        f"weak, γ = {g}": (job("gaussians", "weak", gamma=g), weak_gaussians) for g in (0.5, 1, 2)
    }
    table["circles, 5 to 5"] = (circles, rings)
    table["circles, 4 to 7"] = (circles | four_to_seven, rings)
    table["circles, 3 to 6"] = (circles | three_to_six, rings)
    table["circles, 5 to 4"] = (circles | five_to_four, rings)
    table["circles, 6 to 3"] = (circles | six_to_three, rings)
    for dim in (2, 16, 64):
        gaussians = {
            "problem.source_std": np.geomspace(2, 0.5, dim).tolist(),
            "problem.target_std": np.geomspace(0.6, 1.5, dim).tolist(),
            "problem.rotate": True,
        }
        for epsilon in (0.1, 1, 10):
            settings = job("gaussians", "entropic", epsilon=epsilon) | gaussians
            table[f"entropic, D = {dim}, ε = {epsilon}"] = (settings, entropic_gaussians)
    table["entropic, eight Gaussians"] = (
        job("gaussian_to_eight_gaussians", "entropic"),
        eight_modes,
    )
    for source_gamma, gamma in ((0, 0.5), (0.5, 0.5), (0.9, 0.9)):
        settings = job(
            "gaussians", "stochastic_kantorovich", source_gamma=source_gamma, gamma=gamma
        )
        table[f"SK, γ_s = {source_gamma}, γ = {gamma}"] = (settings, two_sided)
    tiny = layout([(-2.0, -0.3), (2.0, 0.3)], [(-0.7, -1.0), (0.0, 1.2), (0.7, -0.4)])
    tiny |= job("atoms_to_circles", "stochastic_kantorovich") | {"problem.radius": 0}
    table["SK, 2 atoms to 3"] = (tiny, two_sided)
    table["Monge limit, Gaussians, γ = 10"] = (
        job("gaussians", "variance_penalty", gamma=10),
        monge,
    )
    no_map = job("atoms_to_circles", "variance_penalty", gamma=100)
    table["Monge limit, circles, γ = 100"] = (no_map, no_monge_map)
    table["kernel, Swiss roll"] = (job("gaussian_to_swiss_roll", "kernel"), kernel)
    return table


def run(name: str, seed: int, overrides: dict[str, object], out: Path) -> Figures:
    torch.set_num_threads(1)
    settings, check = cases()[name]
    settings = settings | {"seed": seed, "data.seed": seed} | overrides
    started = time.process_time()
    result = raynot.fit(settings=settings, out=out / re.sub(r"[^\w.]+", "-", f"{name} seed {seed}"))
    seconds = {"core-seconds": (time.process_time() - started, np.inf)}
    if result.status != "finished":
        return {result.status: (1, 0)}
    return check(result, resolve(settings).problem) | seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    options = parser.parse_args()
    overrides, failed = parse_assignments(options.set), False
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as scratch, pool:
        out = options.out or Path(scratch)
        started = {
            name: [pool.submit(run, name, seed, overrides, out) for seed in options.seeds]
            for name in cases()
            if re.search(options.pattern, name)
        }
        for name, futures in started.items():
            runs = [future.result() for future in futures]
            passed = sum(all(got <= limit for got, limit in each.values()) for each in runs)
            failed |= passed < len(runs)
            worst = {k: max(each[k] for each in runs if k in each) for one in runs for k in one}
            cells = [
                f"{key} {got:.3g}" + (f" ({limit:g})" if limit < np.inf else "")
                for key, (got, limit) in worst.items()
            ]
            print(f"| {name} | {passed} of {len(runs)} | {'; '.join(cells)} |", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
