# DEM-ViT's Table 6: which blocks get experts.
config: dem-vit-ucm
seeds: [0, 1, 2]
baseline: full
variants:
  shallow: {method.experts.layers: [0, 1, 2]}
  shallow-mid: {method.experts.layers: [0, 1, 2, 3, 4, 5]}
  mid-deep: {method.experts.layers: [6, 7, 8, 9, 10, 11]}
  deep: {method.experts.layers: [9, 10, 11]}
  full: {}
