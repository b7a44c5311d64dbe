# A 2-D Gaussian to four clusters, on Ray Train with two workers. The exact map is known.
problem:
  kind: gaussian_to_mixture
  dim: 2
solver:
  steps: 1500
cluster:
  workers: 2
