# DEM-ViT's Figure 6: the number of experts in the base session.
config: dem-vit-ucm
seeds: [0, 1, 2]
baseline: method.experts.count=2
grid:
  method.experts.count: [1, 2, 3, 4]
