# SDC on CUB-200-2011 (the paper's Table 3).
backbone:
  name: resnet18.tv_in1k
  size: 224
  crop: 0.875
method:
  name: sdc
  augmentation:
    min_area: 0.5
  schedule:
    epochs: 200
    lr: 0.01
  incremental:
    schedule:
      epochs: 200
      lr: 0.001
protocol:
  dataset: cub200
  base_classes: 100
  ways: 10
  shots: 5
  shot_lists: https://raw.githubusercontent.com/icoz69/CEC-CVPR2021/dc262374125418c7aadf00cac30bbb686a5859b6/data/index_list/cub200
