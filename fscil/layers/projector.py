"""SDC's classifier: a static and a dynamic projector under a growing cosine layer (SDC Eq. 2 and 4)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fscil.config.methods import Projector
from fscil.layers.growing import Rows


class _Mlp(nn.Module):
    """One projector.

    The plain form uses BatchNorm. The residual form starts as the identity, so a pretrained backbone's features are
    useful from the first step. It uses LayerNorm, so its gradients do not depend on how a batch is split among workers.
    """

    def __init__(self, inputs: int, config: Projector, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        norm = nn.LayerNorm if residual else nn.BatchNorm1d
        layers: list[nn.Module] = []
        width = inputs
        for _ in range(config.depth - 1):
            layers += [nn.Linear(width, config.width), norm(config.width), nn.LeakyReLU(0.1)]
            width = config.width
        last = nn.Linear(width, inputs if residual else config.width)
        if residual:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(*layers, last)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features) if self.residual else self.layers(features)


class ProjectorHead(nn.Module):
    """Projects features, and scores them by their cosine with one learned vector per class.

    The static projector trains in the base session. Later sessions train the dynamic one, and `alpha` is its share of
    the blend of the two. The projection is `inputs` wide if `residual`, and `config.width` wide otherwise.
    """

    def __init__(self, inputs: int, config: Projector, alpha: float, residual: bool = False) -> None:
        super().__init__()
        self.alpha, self.logit_scale = alpha, config.logit_scale
        self.static = _Mlp(inputs, config, residual)
        self.dynamic = _Mlp(inputs, config, residual).requires_grad_(False)
        self.classifier = Rows(inputs if residual else config.width, learned=True)
        self.has_dynamic = False

    def expand(self, session: int, new_classes: int) -> None:
        """Add zero rows for `new_classes`, and choose which projector trains in `session` (0 is the base).

        The first incremental session freezes the static projector and starts the dynamic one as its copy.
        """
        self.classifier.grow(new_classes)
        if session and not self.has_dynamic:
            self.dynamic.load_state_dict(self.static.state_dict())
            self.has_dynamic = True
        self.static.requires_grad_(session == 0)
        self.dynamic.requires_grad_(session > 0)

    def project(self, features: Tensor) -> Tensor:
        """Eq. 4: blend both projections of `features`, (n, inputs), and scale the result to unit length."""
        projected = self.static(features)
        if self.has_dynamic:
            projected = (1 - self.alpha) * projected + self.alpha * self.dynamic(features)
        return F.normalize(projected.float(), dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        """Cosines with each class, (n, classes). Multiply them by `logit_scale` to get logits."""
        return self.classifier.cosine(self.project(features)).float()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.has_dynamic)

    def set_extra_state(self, state: Tensor) -> None:
        self.has_dynamic = bool(state)
