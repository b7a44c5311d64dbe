"""The Wasserstein-2 benchmark: raynot beside OTT-JAX, and beside the published record.

Both train on the same two files, one at a time, and neither sees the true map. raynot gets its
defaults and a time budget. Its time is that of the whole `raynot train` process.
"""

import json
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from common import public_data, row, timed_training
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from w2_pairs import Pair

import raynot

Score = Callable[[np.ndarray], float]
Curve = list[tuple[float, float]]  # seconds, L2-UVP

BUDGETS = (4, 10, 16, 22, 40, 100)
RECORDS = {2: 0.02, 8: 0.14, 16: 0.24, 64: 0.56}
PEER = {
    "width": 128,
    "depth": 3,
    "activation": "elu",
    "rate": 4e-3,
    "batch": 512,
    "betas": (0.9, 0.99),
    "expectile": 0.9,
    "weight": 0.1,
}
# Search at the full length: what wins in a minute can blow up in five.
PEER_BY_DIM = {
    2: {"width": 64, "rate": 3e-3, "activation": "sharp silu"},
    16: {},
    64: {"width": 256, "rate": 2e-3},
}
PEER_VARIANTS = {
    "activation": ("elu", "gelu", "sharp silu"),
    "width": (64, 128, 256),
    "depth": (4,),
    "rate": (1e-3, 3e-3, 6e-3, 1.2e-2),
    "batch": (256, 1024),
    "expectile": (0.99,),
    "betas": ((0.9, 0.9),),
    "weight": (0.4,),
}


@contextmanager
def problem(dim: int, rows: int, seed: int) -> Iterator[tuple[Path, Score]]:
    with tempfile.TemporaryDirectory() as scratch:
        pair = Pair(public_data() / "w2-benchmark", dim)
        yield Path(scratch), pair.write(Path(scratch), rows, seed)


def ours(folder: Path, score: Score, budget: float, seed: int) -> tuple[float, float]:
    seconds, run = timed_training(folder, budget, {"seed": seed})
    return seconds, score(raynot.load(run).mean(np.load(folder / "test.npy")))


def theirs(folder: Path, score: Score, environment: Path, settings: dict[str, object]) -> Curve:
    python = environment / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "ott-jax[neural]==0.6.0"], check=True)
    given = json.dumps(PEER | settings | {"folder": str(folder), "started": time.time()})
    log = subprocess.check_output([python, Path(__file__).with_name("ott_peer.py"), given])
    lines = map(str.split, log.decode().splitlines())
    return [(float(seconds), score(np.load(folder / file))) for file, _, seconds in lines]


def search(options: Namespace) -> None:
    """Change the peer's settings one at a time, or as --changes lists."""
    row("D", "change", "L2-UVP")
    changes = [{}, *({key: value} for key, values in PEER_VARIANTS.items() for value in values)]
    for dim in options.dims or PEER_BY_DIM:
        with problem(dim, 1_000_000, seed=99) as (folder, score):
            for change in options.changes or changes:
                run = PEER_BY_DIM.get(dim, {}) | change | {"seed": 0, "seconds": options.seconds}
                row(dim, change, theirs(folder, score, options.peer_env, run)[-1][1])


def race(options: Namespace) -> None:
    """Longer and longer runs of raynot, until one matches the best state of the peer."""
    row("D", "seed", "OTT-JAX's L2-UVP", "seconds", "raynot's", "seconds", "times sooner")
    dims = options.dims or list(PEER_BY_DIM)
    ratios: dict[int, list[float]] = {dim: [] for dim in dims}
    figure = Figure(figsize=(3.6 * len(dims), 3.4), layout="constrained")
    panels = figure.subplots(1, len(dims), squeeze=False)[0]
    for seed in options.seeds:
        for dim, panel in zip(dims, panels, strict=True):
            with problem(dim, 1_000_000, seed) as (folder, score):
                run = PEER_BY_DIM.get(dim, {}) | {"seed": seed, "seconds": options.seconds}
                peer, curve = theirs(folder, score, options.peer_env, run), []
                if not np.isfinite(peer[-1][1]):
                    sys.exit(f"The peer diverged at D = {dim}. Search for steadier settings.")
                end, goal = peer[-1][0], min(error for _, error in peer)
                for budget in BUDGETS:
                    curve.append(ours(folder, score, budget, seed))
                    if curve[-1][1] <= goal:
                        break
            seconds, error = curve[-1]
            ratios[dim].append(end / seconds if error <= goal else 0.0)
            row(dim, seed, goal, end, error, seconds, ratios[dim][-1])
            for points, name, style in ((peer, "OTT-JAX", "C7-"), (curve, "raynot", "C1o-")):
                label = name if seed == options.seeds[0] else None
                panel.loglog(*zip(*points, strict=True), style, label=label, markersize=4)
            panel.set(title=f"D = {dim}", xlabel="seconds, whole process")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(LogLocator(subs=(1, 3)))
                axis.set_major_formatter("{x:g}")
            panel.minorticks_off()
        panels[0].set_ylabel("L2-UVP, %")
        panels[0].legend(frameon=False)
        figure.savefig(options.picture, dpi=110)
    for dim in dims:
        row(dim, "median", "", "", "", "", median(ratios[dim]))


def records(options: Namespace) -> None:
    """The record's solver met fresh rows at every step, so this one gets many."""
    row("D", "record", "raynot", "seconds")
    for dim in options.dims or RECORDS:
        with problem(dim, options.record_rows, options.seeds[0]) as (folder, score):
            seconds, error = ours(folder, score, options.record_seconds, options.seeds[0])
        row(dim, RECORDS.get(dim, ""), error, seconds)
