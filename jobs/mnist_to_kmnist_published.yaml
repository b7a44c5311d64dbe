# The baseline for images: the recipe of "Neural Optimal Transport", on raynot's small networks.
data:
  source: mnist
  target: kmnist
cost:
  kind: weak
  gamma: 0.6667
noise:
  scale: 0.1
networks:
  form: plain
solver:
  steps: 10000
  inner_steps: 10
  batch_size: 64
  draws: 4
  optimizer: adam
  learning_rate: 1.0e-4
  final_rate: 1.0
  betas: [0.9, 0.999]
  averaging: 0.0
  marginal_weight: 0.0
  expectile_weight: 0.0
  ramp: 0.3
  precision: float32
