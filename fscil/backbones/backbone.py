"""An image network with its own input size and normalisation."""

import json
from typing import Any, Self

import timm
import torch
from safetensors.torch import save
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from fscil.backbones import hub, siglip, vit
from fscil.backbones.resnet12 import ResNet12
from fscil.config import methods as settings
from fscil.errors import FscilError
from fscil.hashing import blob_name
from fscil.records import Architecture


class Backbone(nn.Module):
    """An image network, with the resizing and normalisation that its input needs.

    `width` is the length of its feature vectors, and `takes_experts` says whether it is a plain ViT. `freeze` sets
    `blob` to the content-derived name of the weights' file, and `unstored` to that file's bytes, which are held until
    the store has them.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, net: Any = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.blob: str | None = None
        self.unstored: bytes | None = None
        self.net: Any = net or _network(architecture.network, architecture.options)
        self.width: int = vars(self.net).get("head_hidden_size", self.net.num_features)
        self.takes_experts = vit.is_plain(self.net)
        self.register_buffer("mean", torch.tensor(architecture.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(architecture.std).view(3, 1, 1))

    @classmethod
    def create(cls, config: settings.Backbone) -> Self:
        """Build the network that `config` names, downloading its pretrained weights if they are not cached."""
        source = hub.repository(config)
        network, revision, weights = config.name, None, None
        options: dict[str, Any] = {}
        state = None
        stats = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        if config.pretrained or "/" in config.name:
            folder = hub.snapshot(source, config.revision)
            revision = folder.name
            described = json.loads((folder / "config.json").read_bytes())
            if described.get("model_type") == "siglip":
                network = "vit_base_patch16_siglip_224"
                stats = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
                options, state = siglip.load_image_tower(folder, config.size)
            elif "architecture" in described:  # a timm model
                network = described["architecture"]
                stats = {key: described["pretrained_cfg"][key] for key in stats}
                options, weights = described.get("model_args", {}), folder / "model.safetensors"
            else:
                raise FscilError(f"Unknown backbone {config.name!r}: it is neither a timm model nor a SigLIP model.")
        if network != hub.RESNET12 and timm.get_pretrained_cfg(network).fixed_input_size:
            options["img_size"] = config.size
        architecture = Architecture(
            name=config.name, revision=revision, network=network, options=options, size=config.size, **stats
        )
        net = _network(network, options, str(weights) if weights and config.pretrained else None)
        if state and config.pretrained:
            net.load_state_dict(state)
        if isinstance(net, VisionTransformer) and config.size % (patch := net.patch_embed.patch_size[0]):
            raise FscilError(f"backbone.size must be a multiple of {patch} for {config.name}; it is {config.size}.")
        return cls(architecture, net)

    def freeze(self, bf16: bool) -> None:
        """Stop all training, and serialise and name the weights. `bf16` narrows only the copy in memory."""
        self.requires_grad_(False).eval()
        self.unstored = save({name: value.cpu().contiguous() for name, value in self.state_dict().items()})
        self.blob = blob_name(self.unstored, ".safetensors")
        if bf16:
            self.narrow()

    def narrow(self) -> None:
        """Convert the frozen weights to bf16 once, so that autocast need not convert them at every step."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.bfloat16()
        if self.takes_experts:
            self.net.blocks.bfloat16()

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, except that a frozen backbone always stays in evaluation mode."""
        return super().train(mode and self.blob is None)

    def require_vit(self, method: str) -> None:
        """Raise an error that names `method` unless this network can take experts."""
        if not self.takes_experts:
            raise FscilError(
                f"{method} puts experts into a plain Vision Transformer, which {self.architecture.name} is not. "
                "Choose a timm vit_* backbone, or the method ridge or sdc."
            )

    def normalise(self, images: Tensor) -> Tensor:
        """Resize and standardise `images`, (n, 3, side, side) in [0, 1], into the network's input."""
        size = self.architecture.size
        if images.shape[-1] != size:
            images = F.interpolate(images, (size, size), mode="bicubic")
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """The pooled features, (n, width) in fp32, of `images`, (n, 3, side, side) in [0, 1]."""
        x = self.normalise(images)
        return (vit.encode(self.net, x).pooled if self.takes_experts else self.net(x)).float()


def _network(name: str, options: dict[str, Any], weights: str | None = None) -> nn.Module:
    if name == hub.RESNET12:
        return ResNet12()
    overlay = {"file": weights, "custom_load": False} if weights else None
    return timm.create_model(name, pretrained=bool(weights), pretrained_cfg_overlay=overlay, num_classes=0, **options)
