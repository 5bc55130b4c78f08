# dem_sdc on a small backbone: minutes on a CPU.
backbone:
  name: vit_small_patch14_dinov2.lvd142m
  size: 112
method:
  name: dem_sdc
protocol:
  split_seed: 0  # one test set for every seed, as in the papers
