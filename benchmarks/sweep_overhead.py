"""A sweep of 24 short trials, against the same trials each nested in a Ray Train trainer.

Both are whole processes on an embedded Ray, one after the other. The nested side follows Ray's
guide to tuning a trainer, and is spared MLflow, the summary and the winner's rerun.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, timed_raynot


def nested(folder: Path) -> None:
    import ray.train
    import torch
    from ray import tune
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    from raynot.config.dotted import read_settings
    from raynot.distributed.cluster import embedded, usable_cpus
    from raynot.distributed.train import FileRendezvous

    def work(config: dict) -> None:
        from dataclasses import replace

        from raynot.core.team import Team
        from raynot.run.loop import train
        from raynot.run.task import make_task

        task = make_task(config["settings"])
        task = replace(task, data=task.data.without_test_rows(), brief=True)
        *_, last = train(task, Team(torch.device("cpu")))
        ray.train.report(last.outcome.assessment.metrics)

    def trial(config: dict) -> None:
        TorchTrainer(
            work,
            train_loop_config={"settings": json.loads(config["settings"])},
            torch_config=FileRendezvous(folder=str(folder.parent)),
            scaling_config=ray.train.ScalingConfig(num_workers=1),
            run_config=ray.train.RunConfig(
                name=tune.get_context().get_trial_id(),
                storage_path=str(folder.parent / "nested"),
                callbacks=[TuneReportCallback()],
            ),
        ).fit()

    jobs = [json.dumps(read_settings(file)) for file in sorted(folder.glob("trials/*/job.yaml"))]
    with embedded(1):
        results = tune.Tuner(
            tune.with_resources(trial, {"memory": 2**20}),  # With a CPU, two cores would deadlock.
            param_space={"settings": tune.grid_search(jobs)},
            tune_config=tune.TuneConfig(
                max_concurrent_trials=usable_cpus(), trial_dirname_creator=lambda t: t.trial_id
            ),
            run_config=tune.RunConfig(storage_path=str(folder.parent / "nested"), verbose=0),
        ).fit()
    assert not results.errors


def busy_share(folder: Path) -> float:
    """Training and scoring, as a share of all cores from the first step to the last trial's end."""
    from raynot.distributed.cluster import usable_cpus

    files = list(folder.glob("trials/*/result.json"))
    spans = [(file.stat().st_mtime, json.loads(file.read_text())["seconds"]) for file in files]
    start, end = min(end - length for end, length in spans), max(end for end, _ in spans)
    return sum(length for _, length in spans) / (usable_cpus() * (end - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--alone", action="store_true", help="skip the nested side")
    parser.add_argument("--nested", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nested:
        return nested(options.nested)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "toy")
        changes = (
            f"job.solver.steps={options.steps}",
            "early_stopping=false",
            "winners=1",
            "reruns=1",
        )
        flags = [f"--set={change}" for change in changes]
        ours = timed_raynot("sweep", ROOT / "search_spaces/toy.yaml", *flags, "--out", folder)
        print(
            f"raynot sweep: {ours:.0f} s; {busy_share(folder):.1%} training and scoring", flush=True
        )
        if not options.alone:
            started = time.monotonic()
            subprocess.run([sys.executable, __file__, "--nested", folder], check=True)
            theirs = time.monotonic() - started
            print(f"nested trainers: {theirs:.0f} s, {theirs / ours:.1f} times as long")
    return None


if __name__ == "__main__":
    main()
