# A config beside the frozen baselines on its backbone and splits.
config: quick
seeds: [0, 1, 2, 3, 4]
baseline: prototype
variants:
  as configured: {}
  ridge: {method.name: ridge}
  prototype: {method.name: prototype}
