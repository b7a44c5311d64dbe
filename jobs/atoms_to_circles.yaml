# Five atoms to five circles. No map can do it, so each atom must split.
problem:
  kind: atoms_to_circles
cost:
  kind: weak
  gamma: 1.0
