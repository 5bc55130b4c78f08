# DEM-ViT on WHU-RS19 (the paper's Table 2).
extends: dem-vit-ucm
protocol:
  dataset: whu-rs19
  base_classes: 9
