# raynot ablate: SK against SM, the weak cost, as γ_s grows.
# The relaxation is tight while γ_s a ≤ b on every axis: always for the first source, and up to
# γ_s = 0.3 for the second.
seeds: 2
job:
  problem: {kind: gaussians, target_std: [0.6, 1.5]}
  cost: {gamma: 0.5}
  solver: {steps: 900}
arms:
  SM: {cost.kind: weak}
  SK 0: {cost.kind: stochastic_kantorovich, cost.source_gamma: 0}
  SK 0.3: {cost.kind: stochastic_kantorovich, cost.source_gamma: 0.3}
  SK 0.6: {cost.kind: stochastic_kantorovich, cost.source_gamma: 0.6}
  SK 0.9: {cost.kind: stochastic_kantorovich, cost.source_gamma: 0.9}
grid:
  problem.source_std: [[0.3, 0.5], [2.0, 0.5]]
figure:
  x: cost.source_gamma
  rows: problem.source_std
  lines: [cost.kind]
  metrics: [objective, pair_source_std_error, pair_target_std_error]
