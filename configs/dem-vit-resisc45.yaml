# DEM-ViT on NWPU-RESISC45 (the paper's Table 4).
extends: dem-vit-ucm
protocol:
  dataset: resisc45
  base_classes: 20
  ways: 5
