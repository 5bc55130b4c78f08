# DEM-ViT on UC Merced (the paper's Table 3). The method's defaults are the paper's settings.
backbone:
  name: vit_base_patch16_224.augreg_in21k
  size: 224
  crop: 0.875
method:
  name: dem_vit
imagery:
  overhead: true
protocol:
  dataset: ucm
  base_classes: 11
  ways: 2
  shots: 5
  split_seed: 0
