# DEM-ViT's Figure 5: each λ in turn, the other at the paper's value.
config: dem-vit-ucm
seeds: [0, 1, 2]
baseline: paper
variants:
  paper: {}
  logit 0.0: {method.semantics.logit_weight: 0.0}
  logit 0.25: {method.semantics.logit_weight: 0.25}
  logit 0.75: {method.semantics.logit_weight: 0.75}
  logit 1.0: {method.semantics.logit_weight: 1.0}
  loss 0.0: {method.semantics.loss_weight: 0.0}
  loss 0.25: {method.semantics.loss_weight: 0.25}
  loss 0.5: {method.semantics.loss_weight: 0.5}
  loss 1.0: {method.semantics.loss_weight: 1.0}
