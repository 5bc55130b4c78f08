# DEM-ViT's Table 5: its three components, on and off.
config: dem-vit-ucm
seeds: [0, 1, 2]
baseline: none
variants:
  none:
    method.experts.enabled: false
    method.incremental.growth.enabled: false
    method.semantics.enabled: false
  ABMoE:
    method.experts.enabled: true
    method.incremental.growth.enabled: false
    method.semantics.enabled: false
  DEE:
    method.experts.enabled: false
    method.incremental.growth.enabled: true
    method.semantics.enabled: false
  SGFA:
    method.experts.enabled: false
    method.incremental.growth.enabled: false
    method.semantics.enabled: true
  ABMoE + DEE:
    method.experts.enabled: true
    method.incremental.growth.enabled: true
    method.semantics.enabled: false
  ABMoE + SGFA:
    method.experts.enabled: true
    method.incremental.growth.enabled: false
    method.semantics.enabled: true
  DEE + SGFA:
    method.experts.enabled: false
    method.incremental.growth.enabled: true
    method.semantics.enabled: true
  ABMoE + DEE + SGFA:
    method.experts.enabled: true
    method.incremental.growth.enabled: true
    method.semantics.enabled: true
