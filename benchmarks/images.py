"""MNIST to KMNIST: raynot's defaults beside the published recipe, in the same time.

The runs go side by side, on one core each. `--also` adds a run of the defaults with changes.
"""

import argparse
import gzip
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from common import ROOT, public_data
from torch import nn

import raynot
from raynot.config.dotted import parse_assignments, read_settings
from raynot.core.pool import as_points
from raynot.data.files import open_data

JOBS = ROOT / "jobs"
SHAPE = (1, 28, 28)


def pixels(name: str) -> torch.Tensor:
    images = open_data(ExitStack(), public_data() / name, name)
    return as_points(torch.tensor(images.read(0, images.count, SHAPE)))


def classifier() -> nn.Module:
    """Trained on real KMNIST, to tell which of its ten classes a draw is."""
    torch.manual_seed(0)
    images = pixels("kmnist/t10k-images-idx3-ubyte.gz")
    packed = (public_data() / "kmnist/t10k-labels-idx1-ubyte.gz").read_bytes()
    labels = torch.tensor(np.frombuffer(gzip.decompress(packed), np.uint8, offset=8)).long()
    network = nn.Sequential(
        *(nn.Conv2d(1, 32, 5, 2, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for chosen in torch.randint(9000, (800, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[chosen]), labels[chosen]).backward()
        optimizer.step()
    assert (network(images[9000:]).argmax(1) == labels[9000:]).float().mean() > 0.9
    return network.requires_grad_(False)


def run(name: str, job: str, changes: dict[str, object], out: Path) -> str:
    torch.set_num_threads(1)
    source = public_data() / "mnist/train-images-idx3-ubyte.gz"
    target = public_data() / "kmnist/t10k-images-idx3-ubyte.gz"
    result = raynot.fit(source, target, read_settings(JOBS / job) | changes, out=out / name)
    if result.status != "finished":
        return f"| {name} | {result.verdict} |"
    x, y = pixels("mnist/t10k-images-idx3-ubyte.gz"), pixels(str(target))
    draws = result.model.sample(x)[:, 0]
    rarest = classifier()(draws).argmax(1).bincount(minlength=10).min() / len(draws)
    at_random = 0.5 * (x - y).square().sum((1, 2, 3)).mean()
    metrics = result.metrics
    cells = [
        f"{result.step:,}",
        f"{metrics['frechet_distance']:.1f} ({result.baselines['identity_frechet_distance']:.0f})",
        f"{metrics['kernel_distance']:.3g}",
        f"{metrics['transport_cost']:.0f} ({metrics['transport_cost'] / at_random:.2f})",
        f"{metrics['diversity']:.2f}",
        f"{rarest:.1%}",
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=360, help="of training, for each run")
    parser.add_argument("--also", nargs="+", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    options = parser.parse_args()
    runs = {"raynot": ("mnist_to_kmnist_cpu.yaml", [])}
    if not options.no_baseline:
        runs["published"] = ("mnist_to_kmnist_published.yaml", [])
    runs |= {" ".join(changes): (runs["raynot"][0], changes) for changes in options.also}
    budget = {"solver.max_seconds": options.seconds, "solver.steps": None}
    print("| run | steps | Fréchet (source's) | kernel | cost (share) | diversity | rarest class |")
    pool = ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as scratch, pool:
        out = options.out or Path(scratch)
        rows = [
            pool.submit(run, name, job, parse_assignments(changes) | budget, out)
            for name, (job, changes) in runs.items()
        ]
        for row in rows:
            print(row.result(), flush=True)


if __name__ == "__main__":
    main()
