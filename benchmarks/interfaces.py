"""What each way in adds to the bare training steps, or to the bare network.

Every training run takes the same number of steps, so what is left of its whole time is overhead.
Ray's own start is taken out. `ray job submit` is timed if --jobs names the job server of a head
on this machine.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import yaml
from common import row, timed, timed_raynot
from ray.train import RunConfig

import raynot
import raynot.tracking
from raynot.config.job import WEIGHTS, ClusterSettings
from raynot.core.pool import as_points
from raynot.core.team import Team
from raynot.core.transport import push
from raynot.distributed.cluster import connect
from raynot.distributed.train import Trainer
from raynot.run.build import build_solver
from raynot.run.task import make_task
from raynot.tracking.store import local_uri

SIZES = {
    "small table": (3_000, 5),
    "large table": (500_000, 40),
    "small images": (1_000, 28, 28),
    "large images": (10_000, 48, 48, 3),
}
WAYS = ("command line", "Python", "Ray Train", "sweep", "job", "apply", "pyfunc")


def write(folder: Path, shape: tuple[int, ...]) -> tuple[Path, Path]:
    generator, files = np.random.default_rng(0), (folder / "a.npy", folder / "b.npy")
    for power, file in enumerate(files, 1):
        if len(shape) == 2:
            np.save(file, generator.standard_gamma(4 / power, shape, np.float32))
        else:
            np.save(file, generator.integers(256 // power, size=shape, dtype=np.uint8))
    return files


def bare_steps(job: dict[str, object], seconds: float) -> tuple[int, float]:
    """How many steps make up about that time, and their seconds."""
    solver, steps = build_solver(make_task(job), Team(torch.device("cpu"))), 30

    def train() -> None:
        for step in range(steps):
            solver.step(step / steps)

    steps = max(steps, round(steps * seconds / timed(train)))
    solver = build_solver(make_task(job | {"solver.steps": steps}), solver.team)
    return steps, timed(train)


@torch.no_grad()
def bare_network(model: raynot.Model, rows: np.ndarray) -> None:
    transport, x = model.transport, as_points(torch.from_numpy(rows))
    x = x if x.ndim == 2 else x.view(*x.shape[:3], -1).movedim(-1, 1)
    for piece in x.split(transport.points_per_pass):
        push(transport.maps["to_target"], piece, torch.zeros(len(piece), 1, transport.noise.dim))


def submit(server: str | None, *command: object) -> None:
    ray = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", server, "--"]
    subprocess.run([*ray, *command], check=True, stdout=subprocess.DEVNULL)


def training(job: dict[str, object], runs: Path, jobs: str | None) -> dict[str, Callable]:
    file, space = runs / "job.yaml", runs / "space.yaml"
    file.write_text(yaml.safe_dump(job))
    search = {"search": {"solver.averaging": [0.1]}, "trials": 1, "reruns": 1}
    space.write_text(yaml.safe_dump(search | {"job": job}))
    train = ("train", file, "--out")
    return {
        "command line": lambda: timed_raynot(*train, runs / "run"),
        "Python": lambda: raynot.fit(settings=file, out=runs / "python"),
        "Ray Train": lambda: timed_raynot(*train, runs / "ray", "--set=cluster.address=local"),
        "sweep": lambda: timed_raynot("sweep", space, "--out", runs / "sweep"),
        "job": lambda: submit(jobs, sys.executable, "-m", "raynot", *train, runs / "job"),
    }


def start_ray() -> None:
    with connect(ClusterSettings(address="local"), {}):
        pass


def idle_trainer() -> float:
    """The part of the overhead that any program on Ray Train has, once its cluster is up."""
    with tempfile.TemporaryDirectory() as scratch, connect(ClusterSettings(address="local"), {}):
        trainer = Trainer(lambda: None, run_config=RunConfig(storage_path=scratch))
        return timed(trainer.fit)


def measure(job: dict[str, object], runs: Path, options: argparse.Namespace) -> Iterator[object]:
    import mlflow

    steps, bare = bare_steps(job, options.seconds)
    yield from (steps, bare)
    ways = training(job | {"solver.steps": steps}, runs, options.jobs)
    of_ray = timed(start_ray) if {"Ray Train", "sweep"} & set(options.ways) else 0.0
    unavoidable = {"Ray Train": bare + of_ray, "sweep": 2 * bare + of_ray}  # A sweep has a rerun.
    for name in options.ways:
        if name in ways:
            yield timed(ways[name]) - unavoidable.get(name, bare)
    if {"apply", "pyfunc"} & set(options.ways):
        result = raynot.fit(settings=runs / "job.yaml", out=runs / "run")
        source, model = job["data.source"], result.model
        rows = np.load(source)
        yield (bare := timed(lambda: bare_network(model, rows)))
        if "apply" in options.ways:
            yield timed_raynot("apply", runs / "run", source, "--out", runs / "moved.npy") - bare
        if "pyfunc" in options.ways:
            mlflow.set_tracking_uri(local_uri(runs))
            logged = mlflow.pyfunc.load_model(f"runs:/{result.mlflow_run_id}/model")
            os.environ.pop("MLFLOW_TRACKING_URI", None)  # Set just now, by MLflow.
            yield timed(lambda: logged.predict(rows)) - bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="such as 'weak, large table'")
    parser.add_argument("--seconds", type=float, default=2.0, help="of bare steps in each run")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--jobs", metavar="URL")
    options = parser.parse_args()
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    options.ways = [way for way in WAYS if way in options.ways and (way != "job" or options.jobs)]
    using = [way for way in options.ways if way in WAYS[-2:]]
    trained = [way for way in options.ways if way not in using]
    row("case", "steps", "bare", *trained, *["bare network"] * bool(using), *using)
    for size, shape in SIZES.items():
        for kind in (kind for kind in WEIGHTS if re.search(options.pattern, f"{kind}, {size}")):
            with tempfile.TemporaryDirectory() as scratch:
                source, target = map(str, write(Path(scratch), shape))
                job = {"cost.kind": kind, "data.source": source, "data.target": target}
                try:
                    row(f"{kind}, {size}", *measure(job, Path(scratch), options))
                except raynot.InputError as refusal:
                    row(f"{kind}, {size}", refusal)
    if "Ray Train" in options.ways:
        row("a Ray Train job that does nothing", idle_trainer())
    if "job" in options.ways:
        row("a submitted job that does nothing", timed(lambda: submit(options.jobs, "true")))


if __name__ == "__main__":
    main()
