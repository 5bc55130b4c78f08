# A debug model on the real path: an untrained six-block ViT, 64 wide.
backbone: {name: test_vit, size: 32, pretrained: false}
method:
  name: dem_sdc
  experts: {width: 8}
  projector: {width: 32}
  semantics: {enabled: false}
  schedule: {epochs: 2, min_steps: 0, batch_size: 16, lr: 0.001}
  incremental: {schedule: {epochs: 3}}
imagery: {overhead: true}
engine: {precision: fp32}
live: {quiet_seconds: 3600}
