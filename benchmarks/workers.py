"""The image job's step with one worker and with two, and what the two spend on communication."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from common import ROOT, public_data

from raynot.config.dotted import parse_assignments, read_settings
from raynot.core.team import Team
from raynot.run.build import build_solver
from raynot.run.task import make_task


def seconds_each(action, count: int) -> float:
    for _ in range(count // 5):
        action()
    started = time.monotonic()
    for _ in range(count):
        action()
    return (time.monotonic() - started) / count


def measure(rank: int, size: int, meeting: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, world_size=size, rank=rank)
    settings = read_settings(ROOT / "jobs" / options.job) | parse_assignments(options.set)
    files = ("mnist/train-images-idx3-ubyte.gz", "kmnist/t10k-images-idx3-ubyte.gz")
    task = make_task(settings, *(public_data() / file for file in files))
    solver = build_solver(task, team := Team(torch.device("cpu"), rank, size))
    step = seconds_each(lambda: solver.step(0.5), options.steps)
    sent = [solver.optimizers[m.name].work for m in solver.moves for _ in range(m.repeats)]
    talk = seconds_each(lambda: [team.average(flat, 1 / size) for flat in sent], options.steps)
    if team.leads:
        megabytes = sum(flat.nbytes for flat in sent) / 1e6 * (size > 1)
        print(f"| {size} | {1e3 * step:.1f} | {megabytes:.2f} | {1e3 * talk:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", default="mnist_to_kmnist_cpu.yaml")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    print("| workers, a core each | ms a step | MB reduced a step | ms of that |", flush=True)
    for size in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            meeting = Path(scratch, "meeting").as_uri()
            torch.multiprocessing.spawn(measure, (size, meeting, options), size)


if __name__ == "__main__":
    main()
