# A large penalty on the spread of draws turns a stochastic map into the Monge map.
problem:
  kind: gaussians
cost:
  kind: variance_penalty
  gamma: 10.0
