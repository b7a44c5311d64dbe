# The baseline: the recipe of Korotin, Selikhanovych and Burnaev, "Neural Optimal Transport".
# For your own data, add: --source A --target B
problem:
  kind: gaussians
cost:
  kind: weak
  gamma: 1.0
noise:
  kind: normal
  scale: 0.1
networks:
  form: plain
  width: 100
  depth: 3
  activation: relu
solver:
  steps: 10000
  inner_steps: 10
  batch_size: 64
  sampling: independent
  draws: 4
  optimizer: adam
  learning_rate: 1.0e-4
  final_rate: 1.0
  betas: [0.9, 0.999]
  averaging: 0.0
  potential_pace: 1.0
  marginal_weight: 0.0
  anneal: 0.0
  precision: float32
