# SDC on miniImageNet (the paper's Table 2).
extends: sdc-cifar100
backbone:
  size: 84
protocol:
  dataset: mini-imagenet
  shot_lists: https://raw.githubusercontent.com/icoz69/CEC-CVPR2021/dc262374125418c7aadf00cac30bbb686a5859b6/data/index_list/mini_imagenet
