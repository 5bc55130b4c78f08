"""What a method adds to a frozen ViT: expert layers, and a semantic token."""

import torch
from torch import Tensor, nn

from fscil.backbones import vit
from fscil.backbones.backbone import Backbone
from fscil.config.methods import Experts
from fscil.errors import FscilError
from fscil.layers.experts import ExpertLayer


class Adapter(nn.Module):
    """The expert layers and the semantic token for one ViT. The backbone is passed to `forward`, and not stored.

    `text_width` is the width of the text encoder's vectors, or 0 if no text is used. If it is set, the `semantic`
    output is projected to that width, so that it can be compared with text.
    """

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
        # The semantic token goes beside the class token. A vision-language model such as SigLIP has none, and needs
        # none, because its pooled output already matches its text.
        wants_token = text_width and backbone.net.global_pool == "token"
        self.token = nn.Parameter(0.02 * torch.randn(width)) if wants_token else None
        self.to_text = nn.Linear(width, text_width, bias=False) if text_width not in (0, width) else nn.Identity()

    def layers(self) -> list[ExpertLayer]:
        """The expert layers in the order of their blocks, including those that have no expert yet."""
        return [layer for layer in self.experts.values() if isinstance(layer, ExpertLayer)]

    def forward(self, backbone: Backbone, images: Tensor) -> vit.Encoded:
        """Encode `images`, (n, 3, side, side) in [0, 1], with the experts and the token added to `backbone`."""
        active = {int(key): layer for key, layer in self.experts.items() if layer.count}
        experts = [active.get(index) for index in range(self._depth)]
        encoded = vit.encode(backbone.net, backbone.normalise(images), experts, self.token)
        return encoded._replace(semantic=self.to_text(encoded.semantic).float())
