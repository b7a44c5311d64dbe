# raynot ablate: ε, and the share of the budget after which the entropic term is switched on.
seeds: 2
job:
  problem: {kind: gaussians}
  cost: {kind: entropic}
  solver: {steps: 600}
grid:
  cost.epsilon: [0.1, 1, 10]
  solver.ramp_start: [0, 0.5]
figure:
  x: cost.epsilon
  log_x: true
  metrics: [objective, conditional_variance, conditional_covariance_error]
