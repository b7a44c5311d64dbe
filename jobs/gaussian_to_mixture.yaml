# On the line: a Gaussian to two clusters, with the weak cost.
problem:
  kind: gaussian_to_mixture
cost:
  kind: weak
  gamma: 1.0
