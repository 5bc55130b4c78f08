"""What a method adds to a frozen ViT: expert layers, and a semantic token."""

import torch
from torch import Tensor, nn

from fscil.backbones import vit
from fscil.backbones.backbone import Backbone
from fscil.config.methods import Experts
from fscil.errors import FscilError
from fscil.layers.experts import ExpertLayer


class Adapter(nn.Module):
    """With `text_width`, `semantic` lies in the text encoder's space. The backbone is passed in, not owned."""

    def __init__(self, backbone: Backbone, config: Experts, text_width: int = 0) -> None:
        super().__init__()
        width, self._depth = backbone.width, len(backbone.net.blocks)
        layers = range(self._depth) if config.layers is None else sorted(set(config.layers))
        if max(layers) >= self._depth:
            raise FscilError(f"method.experts.layers names {max(layers)}; the backbone has 0 to {self._depth - 1}.")
        count = config.count if config.enabled else 0
        self.experts = nn.ModuleDict({str(layer): ExpertLayer(width, config, count) for layer in layers})
        self.experts.requires_grad_(count > 0)
        self.text_width = text_width
        # A vision-language tower has no class token to sit beside, and its pooled output already matches its text.
        wants_token = text_width and backbone.net.global_pool == "token"
        self.token = nn.Parameter(0.02 * torch.randn(width)) if wants_token else None
        self.to_text = nn.Linear(width, text_width, bias=False) if text_width not in (0, width) else nn.Identity()

    def layers(self) -> list[ExpertLayer]:
        return [layer for layer in self.experts.values() if isinstance(layer, ExpertLayer)]

    def forward(self, backbone: Backbone, images: Tensor) -> vit.Encoded:
        active = {int(key): layer for key, layer in self.experts.items() if layer.count}
        experts = [active.get(index) for index in range(self._depth)]
        encoded = vit.encode(backbone.net, backbone.normalise(images), experts, self.token)
        return encoded._replace(semantic=self.to_text(encoded.semantic).float())
