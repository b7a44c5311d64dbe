# Weak transport between two Gaussians, where the whole plan has a closed form.
problem:
  kind: gaussians
  source_std: [2.0, 0.5]
  target_std: [0.6, 1.5]
cost:
  kind: weak
  gamma: 1.0
