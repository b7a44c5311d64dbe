"""Time and peak memory of `train` and `apply` on long tables of 50 float32 columns.

Memory is the proportional set size of the whole process tree, in which shared pages count once,
less that of the same command on a small table.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch

import raynot

COLUMNS, PIECE, SMALL = 50, 100_000, 1000


def write(path: Path, rows: int, seed: int) -> Path:
    generator = np.random.default_rng(seed)
    sizes = [min(PIECE, rows - start) for start in range(0, rows, PIECE)]
    pieces = (generator.standard_normal((n, COLUMNS), np.float32) * (1 + seed) for n in sizes)
    if path.suffix == ".npy":
        np.save(path, np.concatenate(list(pieces)))
        return path
    schema = pa.schema([(f"c{number}", pa.float32()) for number in range(COLUMNS)])
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with writer(path, schema) as file:
        for piece in pieces:
            file.write_table(pa.table(list(piece.T.copy()), schema=schema))
    return path


def watched(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "raynot", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in tree))
        time.sleep(0.25)
    assert process.returncode == 0
    return time.monotonic() - started, peak / 1e9


def bare(model: raynot.Model, source: Path, out: Path) -> float:
    """The seconds that it takes to read the file, run the network alone, and write as much."""
    started = time.monotonic()
    if source.suffix == ".npy":
        rows = np.load(source)
    else:
        table = (pyarrow.csv.read_csv if source.suffix == ".csv" else pyarrow.parquet.read_table)(
            source
        )
        rows = np.stack(table.columns, 1, dtype=np.float32)
    with torch.no_grad():
        for piece in torch.from_numpy(rows).split(4096):
            model.transport.maps["to_target"](piece, piece[:, :0])
    if source.suffix == ".npy":
        np.save(out, rows)
    else:
        (pyarrow.csv.write_csv if source.suffix == ".csv" else pyarrow.parquet.write_table)(
            table, out
        )
    return time.monotonic() - started


def show(command: str, rows: int, seconds: float, peak: float, measure: str) -> None:
    print(f"| {command} | {rows:,} | {seconds:.0f} s | {peak:.2f} GB | {measure} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7], help="of the source")
    parser.add_argument("--format", default="npy", choices=["npy", "parquet", "csv"])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, own = Path(scratch), {}
        for rows in (SMALL, *options.rows):
            counts = (rows, min(rows, PIECE))
            x, y = (write(folder / f"{s}.{options.format}", n, s) for s, n in enumerate(counts))
            data = sum(counts) * COLUMNS * 4 / 1e9
            for workers in options.workers:
                flags = ("--set=solver.steps=100", f"--set=cluster.workers={workers}")
                run = folder / f"{rows}-{workers}"
                seconds, peak = watched("train", "--source", x, "--target", y, *flags, "--out", run)
                beyond = (peak - own.setdefault(workers, peak)) / data
                show(f"train, {workers} workers", rows, seconds, peak, f"{beyond:.2f} × the data")
            seconds, peak = watched(
                "apply", run, x, "--out", out := folder / f"out.{options.format}"
            )
            ratio = seconds / bare(raynot.load(run), x, out)
            show("apply", rows, seconds, peak, f"{ratio:.2f} × the bare time")


if __name__ == "__main__":
    main()
