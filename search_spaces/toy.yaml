# raynot sweep: γ, the inner steps and the noise's dimension, on a Gaussian to four clusters.
trials: 24
job:
  problem: {kind: gaussian_to_mixture, dim: 2}
  data: {rows: 20000}
  cost: {kind: weak}
  solver: {steps: 300}
search:
  cost.gamma: {low: 0.25, high: 4, log: true}
  solver.inner_steps: {low: 1, high: 6}
  noise.dim: {low: 1, high: 16, log: true}
