"""Trains OTT-JAX's ExpectileNeuralDual for a given time, and saves where it moves the test points.

versus_ott.py runs this in an environment of its own, with one argument: its settings in JSON.
The rate's cosine decay follows the clock, so that the peer ends its schedule just as time runs
out. Each line printed names a saved file, and gives the seconds until then, less those of saving.
"""

import itertools
import json
import math
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import optax
from ott.geometry.costs import PNormP
from ott.neural.methods.expectile_neural_dual import ExpectileNeuralDual
from ott.neural.networks.potentials import MLP

SAVES, STEPS_PER_CLOCK_READING = 20, 50
ACTIVATIONS = {
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "sharp silu": lambda u: jax.nn.silu(3 * u) / 1.5,  # raynot's own
}

given = SimpleNamespace(**json.loads(sys.argv[1]))
folder = Path(given.folder)
source, target, test = (np.load(folder / f"{name}.npy") for name in ("source", "target", "test"))
generator = np.random.default_rng(given.seed)
layers, activation = [given.width] * given.depth + [1], ACTIVATIONS[given.activation]
adam = optax.inject_hyperparams(optax.adam)(given.rate, *given.betas)
solver = ExpectileNeuralDual(
    dim_data=source.shape[1],
    neural_f=MLP(layers, activation),
    neural_g=MLP(layers, activation),
    optimizer_f=adam,
    optimizer_g=adam,
    cost_fn=PNormP(2),
    expectile=given.expectile,
    expectile_loss_coef=given.weight,
    num_train_iters=10**9,
    valid_freq=10**9,
    rng=jax.random.key(given.seed),
)


def batches(rows):
    while True:
        yield rows[generator.integers(len(rows), size=given.batch)]


def by_the_clock(stream):
    """The solver's own callback builds its potentials anew at every step, which would slow it."""
    saved, saving = 0, 0.0
    for step in itertools.count():
        if step % STEPS_PER_CLOCK_READING == 0:
            jax.block_until_ready(solver.state_f.params)
            now = time.time()
            seconds = now - given.started - saving
            progress = min(1.0, seconds / given.seconds)
            rate = jax.numpy.float32(given.rate * (1 + math.cos(math.pi * progress)) / 2)
            for state in (solver.state_f, solver.state_g):
                state.opt_state.hyperparams["learning_rate"] = rate
            if int(progress * SAVES) > saved:
                saved, file = int(progress * SAVES), f"peer-{given.started}-{step}.npy"
                np.save(folder / file, solver.to_dual_potentials().transport(test))
                print(file, step, seconds, flush=True)
                saving += time.time() - now
            if progress == 1:
                return
        yield next(stream)


with suppress(StopIteration):
    solver(by_the_clock(batches(source)), batches(target), batches(source), batches(target))
