"""The commands. Each imports what it needs, so that `--help` answers at once."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from raynot.errors import InputError

app = typer.Typer(
    help="Learn optimal transport between two unpaired data sets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ModelFolder = Annotated[Path, typer.Argument(help="A model folder, or the run folder around it.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as cost.kind=weak."),
]


@app.command()
def train(
    job: Annotated[Path | None, typer.Argument(help="A YAML file of settings.")] = None,
    source: Annotated[Path | None, typer.Option(help="Rows to move: .npy, CSV or Parquet.")] = None,
    target: Annotated[Path | None, typer.Option(help="Rows they should come to resemble.")] = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="A new run folder; else runs/NAME.")] = None,
) -> None:
    """Learn a transport, and judge it on held-out rows."""
    from raynot import api
    from raynot.cli import display
    from raynot.config.dotted import parse_assignments
    from raynot.run.task import make_task

    task = make_task(api.job_settings(job) | parse_assignments(assignments or []), source, target)
    display.show_task(task)
    with display.watcher() as watch:
        result = api.launch(task, out, watch)
    display.show_result(result)
    raise typer.Exit(0 if result.status == "finished" else 1)


@app.command()
def apply(
    model: ModelFolder,
    input: Annotated[Path, typer.Argument(help="Rows to move: .npy, CSV or Parquet.")],
    out: Annotated[Path, typer.Option(help="Where to write: .npy, .csv, .tsv or .parquet.")],
    draws: Annotated[int | None, typer.Option(help="How many draws for each row.")] = None,
    mean: Annotated[bool, typer.Option("--mean", help="Write the mean of the draws.")] = False,
    inverse: Annotated[bool, typer.Option("--inverse", help="Move target to source.")] = False,
    seed: Annotated[int, typer.Option(help="The seed of the draws.")] = 0,
) -> None:
    """Move new rows with a trained model."""
    from raynot import api

    loaded = api.load(model)
    (loaded.inverse() if inverse else loaded).apply(input, out, draws, mean, seed)
    print(f"Wrote {out}")


@app.command()
def evaluate(
    model: ModelFolder,
    source: Annotated[Path, typer.Option(help="Source rows that training did not see.")],
    target: Annotated[Path, typer.Option(help="Target rows that training did not see.")],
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
    from raynot.tracking.store import find_store, serve

    runs = find_store(runs_dir)
    print(f"MLflow is starting at http://127.0.0.1:{port}. Ctrl-C ends it.", flush=True)
    serve(runs, port)


class Stopped(SystemExit):
    """Ctrl-C or SIGTERM. Typer would turn a KeyboardInterrupt into another exit code."""


def stop(signal_number: int, frame: object) -> None:
    raise Stopped("Stopped.")


def main() -> None:
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, stop)
    try:
        app(prog_name="raynot")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
