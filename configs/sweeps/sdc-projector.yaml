# SDC's Table 6: the projectors' depth and width.
config: sdc-cifar100
seeds: [0, 1, 2]
baseline: method.projector.width=2048, method.projector.depth=2
grid:
  method.projector.width: [512, 1024, 2048]
  method.projector.depth: [1, 2, 3, 4]
