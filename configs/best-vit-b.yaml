# dem_sdc on the papers' backbone.
backbone:
  name: vit_base_patch16_224.augreg_in21k
  size: 224
method:
  name: dem_sdc
  memory_images: 300
  schedule:
    epochs: 10
    max_steps: 2000
    batch_size: 64
protocol:
  split_seed: 0
