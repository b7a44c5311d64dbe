"""What the benchmark scripts share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parent.parent


def public_data() -> Path:
    if "RAYNOT_DATA" not in os.environ:
        sys.exit("Set RAYNOT_DATA to the folder of public data; see docs/performance.md.")
    return Path(os.environ["RAYNOT_DATA"])


def timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def timed_raynot(*arguments: object, **environment: str) -> float:
    """Run the command line in a process of its own, and return its seconds from start to exit."""
    command = [sys.executable, "-m", "raynot", *map(str, arguments)]
    env = os.environ | environment
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=env))


def timed_training(folder: Path, seconds: float, settings: dict[str, object]) -> tuple[float, Path]:
    """Train on the folder's two files for a budget, with no MLflow store or compile cache yet."""
    runs = Path(tempfile.mkdtemp(dir=folder))
    files = ("--source", folder / "source.npy", "--target", folder / "target.npy")
    sets = [f"--set={k}={v}" for k, v in (settings | {"solver.max_seconds": seconds}).items()]
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(runs / "cache")}
    return timed_raynot("train", *files, *sets, "--out", runs / "run", **cache), runs / "run"


def row(*cells: object) -> None:
    """Print a line of a Markdown table."""
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
