# A Gaussian to eight clusters, with the entropic cost.
problem:
  kind: gaussian_to_eight_gaussians
cost:
  kind: entropic
  epsilon: 1.0
