# raynot sweep: weak transport between cells at two times, given as principal components.
# Name the two tables with: --source day_2.npy --target day_4.npy
trials: 16
job:
  cost: {kind: weak}
search:
  cost.gamma: {low: 0.5, high: 2, log: true}
  solver.inner_steps: {low: 1, high: 5}
  noise.dim: {low: 4, high: 64, log: true}
