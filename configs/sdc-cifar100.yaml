# SDC on CIFAR-100 (the paper's Table 1).
backbone:
  name: resnet12
  size: 32
  pretrained: false
method:
  name: sdc
  schedule:
    lr: 0.25
protocol:
  dataset: cifar100
  base_classes: 60
  ways: 5
  shots: 5
  shot_lists: https://raw.githubusercontent.com/icoz69/CEC-CVPR2021/dc262374125418c7aadf00cac30bbb686a5859b6/data/index_list/cifar100
