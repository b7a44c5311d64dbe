# Digits to Japanese cursive characters, one to many, in minutes on two CPU cores.
# torchvision downloads both sets. For files at hand, add: --source IDX --target IDX
data:
  source: mnist
  target: kmnist
cost:
  kind: weak
  gamma: 0.6667
solver:
  max_seconds: 360
