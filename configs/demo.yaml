# `fscil demo`: `quick` on 8 × 8 handwritten digits, six to start with and then two at a time.
extends: quick
backbone:
  size: 56
protocol:
  dataset: digits
  base_classes: 6
  ways: 2
  max_train_images: 50
