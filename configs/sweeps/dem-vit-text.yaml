# DEM-ViT's Table 7: the template, and noise on the text prototypes.
config: dem-vit-ucm
seeds: [0, 1, 2]
baseline: remote sensing
set:
  method.semantics.template: "a remote sensing image of a {}"
variants:
  photo: {method.semantics.template: "a photo of a {}"}
  satellite: {method.semantics.template: "a satellite photo of a {}"}
  aerial: {method.semantics.template: "an aerial view of a {}"}
  noise 0.05: {method.semantics.noise: 0.05}
  noise 0.01: {method.semantics.noise: 0.01}
  remote sensing: {}
