# raynot sweep: γ, the inner steps and the noise's dimension, for digits to cursive characters.
# These trials are short enough for a CPU. On GPUs, raise job.solver.steps and trials.
trials: 8
winners: 2
reruns: 1
job:
  data: {source: mnist, target: kmnist}
  cost: {kind: weak}
  solver: {steps: 600, inner_steps: 1}
search:
  cost.gamma: {low: 0.3, high: 1.0}
  solver.inner_steps: {low: 1, high: 4}
  noise.dim: [8, 32, 128]
