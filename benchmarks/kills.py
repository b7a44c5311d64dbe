"""Kills `raynot train` with SIGKILL at random moments, and compares the model with an unbroken one.

Each kill meets the run wherever it is: reading, training, saving or logging. It is then resumed,
and only when it has finished does a new one begin.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, timed_raynot

SETTINGS = ("solver.steps=600", "data.rows=20000", "checkpoints.every_seconds=0.1")
JOB = ["train", ROOT / "jobs/gaussians.yaml", *(f"--set={setting}" for setting in SETTINGS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options, chance = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole = timed_raynot(*JOB, "--out", unbroken := Path(scratch, "unbroken"))
        expected, kills, same = (unbroken / "model/weights.safetensors").read_bytes(), 0, []
        while kills < options.kills:
            out = Path(scratch, str(len(same)))
            command = list(map(str, [sys.executable, "-m", "raynot", *JOB, "--out", out]))
            while kills < options.kills:
                with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                    process.stdout.readline()  # It has read its data.
                    time.sleep(chance.uniform(0, whole / 2))
                    process.kill()
                if process.returncode == 0:
                    break
                kills += 1
            timed_raynot(*JOB, "--out", out)
            same.append((out / "model/weights.safetensors").read_bytes() == expected)
    print(f"{kills} kills in {len(same)} runs; {sum(same)} gave the unbroken model bit for bit.")
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
