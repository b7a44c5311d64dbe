# Both sides spread. Here the value is 1.2575, below the weak cost's 1.4175.
problem:
  kind: gaussians
cost:
  kind: stochastic_kantorovich
  source_gamma: 0.5
  gamma: 0.5
