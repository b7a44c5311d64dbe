# A Gaussian to a spiral, with the kernel cost, whose plan is unique.
problem:
  kind: gaussian_to_swiss_roll
cost:
  kind: kernel
  gamma: 1.0
