# Digits to Japanese cursive characters, one to many, sized for a GPU. It has not been run on one.
data:
  source: mnist
  target: kmnist
cost:
  kind: weak
  gamma: 0.6667
networks:
  width: 64
solver:
  steps: 20000
  batch_size: 128
  compile: true
