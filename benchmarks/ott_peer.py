"""Trains OTT-JAX's ExpectileNeuralDual, and saves where it moves the test points as it goes.

versus_ott.py runs this in an environment of its own. Arguments: FOLDER STEPS RATE SEED.
Each line printed is a step, the clock, and the seconds so far spent on saving.
"""

import itertools
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
from ott.geometry.costs import PNormP
from ott.neural.methods.expectile_neural_dual import ExpectileNeuralDual
from ott.neural.networks.potentials import MLP

BATCH, SAVE_EVERY = 512, 1000

folder, steps, rate, seed = (
    Path(sys.argv[1]),
    int(sys.argv[2]),
    float(sys.argv[3]),
    int(sys.argv[4]),
)
source, target, test = (np.load(folder / f"{name}.npy") for name in ("source", "target", "test"))
generator = np.random.default_rng(seed)
layers = [128 if source.shape[1] < 64 else 256] * 3 + [1]
schedule = optax.cosine_decay_schedule(rate, steps)
solver = ExpectileNeuralDual(
    dim_data=source.shape[1],
    neural_f=MLP(layers, jax.nn.elu),
    neural_g=MLP(layers, jax.nn.elu),
    optimizer_f=optax.adam(schedule, b1=0.9, b2=0.99),
    optimizer_g=optax.adam(schedule, b1=0.9, b2=0.99),
    cost_fn=PNormP(2),
    expectile=0.9,
    expectile_loss_coef=0.1,
    num_train_iters=steps + 1,
    valid_freq=2 * steps,
    rng=jax.random.key(seed),
)


def batches(rows):
    while True:
        yield rows[generator.integers(len(rows), size=BATCH)]


def saving(stream):
    """The solver's own callback builds its potentials anew at every step, which would slow it."""
    spent = 0.0
    for step in itertools.count():
        if step and step % SAVE_EVERY == 0:
            jax.block_until_ready(solver.state_f.params)
            clock = time.time()
            np.save(folder / f"peer-{step}.npy", solver.to_dual_potentials().transport(test))
            print(step, clock, spent, flush=True)
            spent += time.time() - clock
        yield next(stream)


solver(saving(batches(source)), batches(target), batches(source), batches(target))
