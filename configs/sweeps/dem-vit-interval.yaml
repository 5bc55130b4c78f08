# DEM-ViT's Figure 7: sessions between new experts. One base per seed serves all variants.
config: dem-vit-ucm
seeds: [0, 1, 2]
baseline: every 2
variants:
  never: {method.incremental.growth.enabled: false}
  every 2: {method.incremental.growth.interval: 2}
  every 3: {method.incremental.growth.interval: 3}
  every 5: {method.incremental.growth.interval: 5}
