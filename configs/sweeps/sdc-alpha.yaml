# SDC's Table 5: the dynamic projector's share. One base per seed serves all variants.
config: sdc-cifar100
seeds: [0, 1, 2]
baseline: method.incremental.alpha=0.5
grid:
  method.incremental.alpha: [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]
