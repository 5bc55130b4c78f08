"""Pretrained networks: image backbones, text encoders, and where their files are."""
