# SDC on FGVC-Aircraft (the paper's Table 4).
extends: sdc-cifar100
backbone:
  size: 224
  crop: 0.875
method:
  augmentation:
    min_area: 0.5
  incremental:
    schedule:
      epochs: 300
      lr: 0.025
protocol:
  dataset: aircraft
  shot_lists: null
