"""The commands. Each imports what it needs, so that `--help` answers at once."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from raynot.errors import InputError
from raynot.startup import spare_the_collector

app = typer.Typer(
    help="Learn optimal transport between two unpaired data sets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

DATA = "A table or images, at a path or a URI."
ModelFolder = Annotated[str, typer.Argument(help="A model folder, or the run folder around it.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as cost.kind=weak."),
]
Source = Annotated[str | None, typer.Option(metavar="PATH", help=f"What to move. {DATA}")]
Target = Annotated[str | None, typer.Option(metavar="PATH", help="What to move it to.")]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder or a URI to write to; else runs/NAME.")
]
Inverse = Annotated[bool, typer.Option("--inverse", help="Move target to source.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Make every check, and train nothing.")]


@app.command()
def train(
    job: Annotated[Path | None, typer.Argument(help="A YAML file of settings.")] = None,
    source: Source = None,
    target: Target = None,
    assignments: Assignments = None,
    out: Out = None,
    dry_run: DryRun = False,
) -> None:
    """Learn a transport, and judge it on held-out rows. The same command resumes it."""
    from raynot import api
    from raynot.cli import display
    from raynot.config.dotted import flatten, parse_assignments
    from raynot.launch.run import as_work, launch, rehearse
    from raynot.run.task import make_task

    task = make_task(
        flatten(api.as_tree(job)) | parse_assignments(assignments or []), source, target
    )
    display.show_task(task)
    if dry_run:
        return display.show_rehearsal(rehearse(as_work(task), task, out))
    with display.watcher() as watch:
        result = launch(task, out, watch)
    display.show_result(result)
    raise typer.Exit(0 if result.status == "finished" else 1)


@app.command("sweep", help="Search settings on Ray Tune. The same command resumes or extends it.")
@app.command("ablate", help="Compare arms or a grid of settings, over several seeds.")
def study(
    context: typer.Context,
    space: Annotated[Path, typer.Argument(help="A YAML file, as in search_spaces/.")],
    source: Source = None,
    target: Target = None,
    assignments: Assignments = None,
    out: Out = None,
    dry_run: DryRun = False,
) -> None:
    from raynot import api
    from raynot.cli import display
    from raynot.config.dotted import parse_assignments
    from raynot.config.space import Ablation, Sweep
    from raynot.launch.run import rehearse
    from raynot.launch.study import conduct

    kind: Any = Sweep if context.info_name == "sweep" else Ablation
    study = api.as_study(kind, space, parse_assignments(assignments or []), source, target)
    if dry_run:
        return display.show_rehearsal(rehearse(study.work, study.tasks[0], out, always_ray=True))
    result = conduct(study, out, display.say, display.show_trial)
    display.show_study(result)
    raise typer.Exit(0 if result.status == "finished" else 1)


@app.command()
def apply(
    model: ModelFolder,
    input: Annotated[str, typer.Argument(help=f"What to move. {DATA}")],
    out: Annotated[
        str, typer.Option(help="A .npy, .csv, .tsv, .parquet or .h5ad, or for images a folder.")
    ],
    draws: Annotated[int | None, typer.Option(help="How many draws for each row.")] = None,
    mean: Annotated[bool, typer.Option("--mean", help="Write the mean of the draws.")] = False,
    inverse: Inverse = False,
    seed: Annotated[int, typer.Option(help="The seed of the draws.")] = 0,
    time: Annotated[float, typer.Option(help="How far along the transport, from 0 to 1.")] = 1.0,
    keep_missing: Annotated[
        bool, typer.Option("--keep-missing", help="Write NaN for a row with a gap.")
    ] = False,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to share the work.")] = None,
) -> None:
    """Move new rows or images with a trained model."""
    from raynot import api

    loaded = api.load(model).inverse() if inverse else api.load(model)
    written = api.apply(
        loaded,
        input,
        out,
        draws=draws,
        mean=mean,
        seed=seed,
        time=time,
        keep_missing=keep_missing,
        address=address,
    )
    print(f"Wrote {written}")


@app.command()
def export(
    model: ModelFolder,
    out: Annotated[str, typer.Option(help="The .onnx file to write.")],
    inverse: Inverse = False,
) -> None:
    """Write a model as ONNX, which runs without raynot or torch."""
    from raynot import api
    from raynot.run import claim, export

    loaded, place = api.load(model), claim.lasting(out)
    export.export(loaded.inverse() if inverse else loaded, place)
    print(f"Wrote {place}")


@app.command()
def evaluate(
    model: ModelFolder,
    source: Annotated[str, typer.Option(help="Source rows that training did not see.")],
    target: Annotated[str, typer.Option(help="Target rows that training did not see.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Judge a trained model on other rows."""
    from raynot import api
    from raynot.cli import display

    scores = api.load(model).evaluate(source, target)
    if as_json:
        fields = {"metrics": scores.metrics, "baselines": scores.baselines}
        print(json.dumps(fields | {"verdict": scores.verdict}, indent=2))
    else:
        display.show_scores(scores.metrics, scores.baselines, scores.exact)
        print(scores.verdict)


@app.command()
def ui(
    runs_dir: Annotated[Path, typer.Argument(help="The folder with mlflow.db.")] = Path("runs"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5000,
) -> None:
    """Open the runs in MLflow's web interface, for this machine only."""
    from raynot.tracking.repair import repair
    from raynot.tracking.store import Store, find_store, local_uri, serve

    runs = find_store(runs_dir)
    repair(Store(runs, given=local_uri(runs)))
    address = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
    print(f"MLflow is starting at {address}\nCtrl-C ends it.", flush=True)
    serve(runs, port)


class Stopped(SystemExit):
    """Ctrl-C or SIGTERM. Typer would turn a KeyboardInterrupt into another exit code."""


def stop(signal_number: int, frame: object) -> None:
    raise Stopped("Stopped.")


def main() -> None:
    spare_the_collector()
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, stop)
    try:
        app(prog_name="raynot")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
