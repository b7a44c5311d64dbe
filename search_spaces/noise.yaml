# raynot ablate: the kind and the dimension of ζ, where the plan must spread along both axes.
seeds: 2
job:
  problem: {kind: gaussians, source_std: [0.5, 0.5], target_std: [1.0, 1.5]}
  cost: {kind: weak, gamma: 1.0}
  solver: {steps: 500}
grid:
  noise.kind: [normal, uniform, sphere]
  noise.dim: [1, 2, 8]
figure:
  x: noise.dim
  log_x: true
  metrics: [objective, conditional_variance, energy_distance]
