# DEM-ViT's Figure 8: how a new expert starts.
config: dem-vit-ucm
seeds: [0, 1, 2]
grid:
  method.incremental.growth.init: [mean, random]
