"""Time to an accurate map on the Wasserstein-2 benchmark: raynot beside OTT-JAX, in one run.

raynot's time is that of the whole `raynot train` process with default settings. The peer's runs
from the start of its process to the first saved state that is accurate enough, less the time
spent on saving. Both train on the same two files, and neither sees the true map.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import ROOT, public_data, timed_raynot
from w2_pairs import Pair

import raynot

ROWS, TEST_ROWS = 1_000_000, 16_384


def peer_python(environment: Path) -> Path:
    python = environment / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "ott-jax[neural]==0.6.0"], check=True)
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dim", type=int, default=16)
    parser.add_argument("--goal", type=float, default=0.8, help="L2-UVP to reach, in percent")
    parser.add_argument("--peer-steps", type=int, default=80_000)
    parser.add_argument("--peer-rate", type=float, default=3e-3)
    parser.add_argument("--peer-env", type=Path, default=ROOT / "build" / "ott-env")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    python = peer_python(options.peer_env)
    pair = Pair(public_data() / "w2-benchmark", options.dim)
    generator = np.random.default_rng(options.seed)
    test = pair.source(TEST_ROWS, generator)
    truth = pair.true_map(test)

    def l2_uvp(moved: np.ndarray) -> float:
        return float(100 * np.square(moved - truth).sum(1).mean() / truth.var(0).sum())

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "source.npy", pair.source(ROWS, generator))
        np.save(folder / "target.npy", pair.true_map(pair.source(ROWS, generator)))
        np.save(folder / "test.npy", test)

        files = ("--source", folder / "source.npy", "--target", folder / "target.npy")
        ours = timed_raynot("train", *files, "--set", f"seed={options.seed}", "--out", folder / "r")
        our_error = l2_uvp(raynot.load(folder / "r").mean(test))
        print(f"raynot:  L2-UVP {our_error:.2f} after {ours:.1f} s", flush=True)

        script = Path(__file__).with_name("ott_peer.py")
        settings = map(str, (options.peer_steps, options.peer_rate, options.seed))
        started = time.time()
        log = subprocess.check_output([python, script, folder, *settings], text=True)
        curve = [
            (float(clock) - started - float(saving), l2_uvp(np.load(folder / f"peer-{step}.npy")))
            for step, clock, saving in map(str.split, log.splitlines())
        ]

    for seconds, error in curve[::-10][::-1]:
        print(f"OTT-JAX: L2-UVP {error:.2f} after {seconds:.1f} s")
    reached = [seconds for seconds, error in curve if error <= options.goal]
    theirs = reached[0] if reached else curve[-1][0]
    print(f"OTT-JAX {'reached' if reached else 'had not reached'} {options.goal} at {theirs:.1f} s")
    if our_error > options.goal:
        sys.exit(f"raynot did not reach {options.goal}")
    print(f"raynot was {'' if reached else 'more than '}{theirs / ours:.1f} times sooner")


if __name__ == "__main__":
    main()
