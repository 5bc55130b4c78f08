# What each part of dem_sdc adds: every variant takes one away, or fixes the weight of the projectors.
config: quick
seeds: [0, 1, 2]
baseline: whole
variants:
  whole: {}
  no growth: {method.incremental.growth.enabled: false}
  projectors at a tenth: {method.incremental.projector_weight: 0.1}
  no projector scores: {method.incremental.projector_weight: 0}
  projector scores alone: {method.incremental.projector_weight: 1}
  no calibration: {method.incremental.calibrate: false}
  ridge on the same features: {method.head: ridge}
  one view: {method.views: 1}
  no text: {method.semantics.enabled: false}
  no base experts: {method.experts.enabled: false}
