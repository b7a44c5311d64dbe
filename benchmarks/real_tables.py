"""`raynot train` with default settings on three public pairs of tables."""

import argparse
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from common import public_data, timed_raynot

from raynot.data.files import open_data

PAIRS = {
    "single cells": "single-cell/full_cite_pcas_50_day_{}.npy 2 4",
    "CyTOF": "cytof/Person1Day{}_baseline.csv 1 2",
    "wine": "wine/winequality-{}.csv white red",
}
CHANGES = {"×1,000 + 10,000": lambda rows: rows * 1000 + 10_000, "log(1+x)": np.log1p}


def report(name: str, case: str, files: list[Path], out: Path, *settings: str) -> None:
    flags = [f"--set={setting}" for setting in settings]
    seconds = timed_raynot(
        "train", "--source", files[0], "--target", files[1], *flags, "--out", out
    )
    result = json.loads((out / "result.json").read_text())
    figures = [result["metrics"]["energy_distance"], *result["baselines"].values()]
    cells = [name, case, *(f"{figure:.3g}" for figure in figures), f"{seconds:.0f}"]
    print("|", " | ".join(cells), "|", result["verdict"].split(":")[0], "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=0, help="more splits of the single cells")
    options = parser.parse_args()
    print("| data | case | raynot | identity | mean shift | linear | floor | seconds | verdict |")
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in range(1000))
        for name, pair in PAIRS.items():
            pattern, *sides = pair.split()
            files = [public_data() / pattern.format(side) for side in sides]
            report(name, "1 worker", files, next(folders))
            report(name, "2 workers", files, next(folders), "cluster.workers=2")
            for case in list(CHANGES)[: 2 if name == "CyTOF" else 1]:
                changed = [Path(scratch, f"{side}.npy") for side in sides]
                for old, new in zip(files, changed, strict=True):
                    np.save(
                        new, CHANGES[case](open_data(ExitStack(), old, name).rows().astype(float))
                    )
                report(name, case, changed, next(folders))
            for seed in range(1, 1 + options.splits * (name == "single cells")):
                report(name, f"split {seed}", files, next(folders), f"data.seed={seed}")


if __name__ == "__main__":
    main()
