# The adapted ViT-B beside a frozen SigLIP 2, whose text encoder also scores the class names.
extends: best-vit-b
method:
  companion:
    name: google/siglip2-base-patch16-224
    size: 224
  semantics:
    model: google/siglip2-base-patch16-224
