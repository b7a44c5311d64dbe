# raynot ablate: from rewarding the spread of draws to punishing it, with and without a Monge map.
seeds: 2
job:
  noise: {dim: 4}
  solver: {steps: 1200}
arms:
  weak 1: {cost.kind: weak, cost.gamma: 1}
  weak 0.5: {cost.kind: weak, cost.gamma: 0.5}
  strong: {cost.kind: strong}
  # Where no Monge map exists, the marginal term is not zero at the answer, and props up a spread
  # that the penalty then pays for. The exact value is that of the game without it, so keep it light.
  penalty 1: {cost.kind: variance_penalty, cost.gamma: 1, solver.marginal_weight: 1}
  penalty 10: {cost.kind: variance_penalty, cost.gamma: 10, solver.marginal_weight: 1}
  penalty 100: {cost.kind: variance_penalty, cost.gamma: 100, solver.marginal_weight: 1}
grid:
  problem.kind: [gaussians, atoms_to_circles]
figure:
  x: penalty
  log_x: true
  rows: problem.kind
  lines: []
  metrics: [objective, conditional_variance, energy_distance, l2_uvp]
