"""What a person sees: a progress bar on a terminal, plain lines in a log, and the verdict."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from raynot.run.build import Task
from raynot.run.report import DISTANCE, Report
from raynot.run.result import Result
from raynot.storage import Place

if TYPE_CHECKING:
    from raynot.study.summary import StudyResult
    from raynot.study.trial import Trial

BASELINES = {
    "identity": "no map",
    "mean_shift": "mean shift",
    "linear": "linear map",
    "floor": "sampling floor",
}


def show_task(task: Task) -> None:
    job, data = task.job, task.data
    kind, size = (
        ("images of", " × ".join(map(str, data.shape)))
        if data.is_images
        else ("rows in", f"{data.dim}-D")
    )
    points = f"{len(data.source):,} source and {len(data.target):,} target {kind} {size}"
    workers = f"{job.cluster.workers} workers" if job.cluster.workers > 1 else "1 worker"
    say("\n".join([f"Training the {job.cost.kind} cost on {points}, with {workers}.", *data.notes]))


@contextmanager
def watcher() -> Iterator[Callable[[Report], None]]:
    if not sys.stdout.isatty():
        yield log_line
        return
    columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, TextColumn("{task.description}"), console=Console()) as progress:
        bar = progress.add_task("starting", total=1.0)

        def advance(report: Report) -> None:
            if report.note:
                progress.console.print(report.note, markup=False)
            text = describe(report) if DISTANCE in report.metrics else None
            progress.update(bar, completed=report.progress, description=text)

        yield advance


def log_line(report: Report) -> None:
    if report.note:
        print(report.note, flush=True)
    if DISTANCE in report.metrics:
        print(f"{report.progress:4.0%} {report.seconds:5.0f} s  {describe(report)}", flush=True)


def describe(report: Report) -> str:
    return f"step {report.step}, energy distance {report.metrics[DISTANCE]:.3g}"


def show_scores(
    metrics: dict[str, float], baselines: dict[str, float], exact: dict[str, float]
) -> None:
    print("\nHeld-out energy distance to the target (lower is better)")
    print(f"  {'this model':<30}{metrics['energy_distance']:>11.4g}")
    for name, label in BASELINES.items():
        print(f"  {label:<30}{baselines[name]:>11.4g}")
    print(f"\n{'The learned plan':<32}{'learned':>11}" + (f"{'exact':>11}" if exact else ""))
    hidden = {"energy_distance", *(f"{name}_error" for name in exact)}
    for name, value in metrics.items():
        if name not in hidden:
            truth = f"{exact[name]:>11.4g}" if name in exact else ""
            unit = " % from the exact conditional mean" if name == "l2_uvp" else ""
            print(f"  {name:<30}{value:>11.4g}{truth}{unit}")
    for name in exact.keys() - metrics.keys():
        print(f"  {name:<41}{exact[name]:>11.4g}")
    print()


def say(text: str) -> None:
    print(text, flush=True)


def show_trial(trial: "Trial") -> None:
    scores = {
        k: trial.metrics[k]
        for k in ("frechet_distance", "energy_distance", "diversity")
        if k in trial.metrics
    }
    told = ", ".join(f"{name.replace('_', ' ')} {value:.3g}" for name, value in scores.items())
    place = f"{trial.folder.path.parent.name}/{trial.folder.path.name}"
    say(f"{place}  {trial.label}: {told or (trial.result and trial.result.verdict)}")


def show_study(result: "StudyResult") -> None:
    if result.summary.groups:
        header, *lines = result.summary.cells()
        table = Table(*(Column(Text(name)) for name in header), box=box.SIMPLE_HEAD)
        for line in lines:
            table.add_row(*map(Text, line))
        say(f"\n{result.summary.title}")
        Console(width=None if sys.stdout.isatty() else 250).print(table)
    print(result.verdict, file=sys.stdout if result.status == "finished" else sys.stderr)
    say(f"Study folder: {result.folder}")


def show_rehearsal(folder: Place) -> None:
    print(f"Every check passed. The results would go to {folder}.")


def show_result(result: Result) -> None:
    if result.metrics:
        show_scores(result.metrics, result.baselines, result.exact)
    print(result.verdict, file=sys.stdout if result.status == "finished" else sys.stderr)
    print(f"Run folder: {result.folder}")
