"""What the benchmark scripts share."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def public_data() -> Path:
    if "RAYNOT_DATA" not in os.environ:
        sys.exit("Set RAYNOT_DATA to the folder of public data; see docs/performance.md.")
    return Path(os.environ["RAYNOT_DATA"])


def timed_raynot(*arguments: object) -> float:
    """Run the command line in a process of its own, and return its seconds from start to exit."""
    started = time.monotonic()
    command = [sys.executable, "-m", "raynot", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started
