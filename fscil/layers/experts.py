"""A mixture of small adapter networks (experts) under a soft router, and how it grows.

DEM-ViT calls the mixture ABMoE (Eq. 1–3) and its growth DEE (Eq. 7–11).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fscil.config.methods import Experts, Growth
from fscil.layers.growing import Growing

_TENSORS = ("down", "down_bias", "up", "up_bias", "router", "router_bias")


class ExpertLayer(Growing):
    """Experts of the form `up(relu(down(x)))`, whose outputs are mixed with one set of weights per image.

    The first axis of every parameter counts the experts, so adding an expert appends one row to each.
    """

    def __init__(self, width: int, config: Experts, count: int) -> None:
        super().__init__()
        self.scale = config.scale
        self.down = nn.Parameter(torch.zeros(0, config.width, width))
        self.down_bias = nn.Parameter(torch.zeros(0, config.width))
        self.up = nn.Parameter(torch.zeros(0, config.width, width))
        self.up_bias = nn.Parameter(torch.zeros(0, width))
        self.router = nn.Parameter(torch.zeros(0, width))
        self.router_bias = nn.Parameter(torch.zeros(0))
        for _ in range(count):
            self._add_fresh()

    @property
    def count(self) -> int:
        return self.down.shape[0]

    def weights(self, summary: Tensor) -> Tensor:
        """Eq. 2: routing weights, (n, experts), that sum to 1 for each image.

        `summary` is one vector per image, (n, width), usually its class token.
        """
        return F.linear(summary.float(), self.router, self.router_bias).softmax(-1)

    def forward(self, tokens: Tensor, summary: Tensor) -> Tensor:
        """Eq. 3: the weighted sum of the experts' outputs for `tokens`. Both have the shape (n, tokens, width).

        The routing weights are applied to the narrow hidden units instead of the outputs. The result is the same, and
        all experts together need only two matrix products.
        """
        down, down_bias, up = (rows.flatten(0, 1).to(tokens.dtype) for rows in (self.down, self.down_bias, self.up))
        weights = self.scale * self.weights(summary)
        hidden = F.relu(F.linear(tokens, down, down_bias))
        by_expert = hidden.unflatten(-1, self.down.shape[:2])  # (n, tokens, experts, hidden units)
        weighted = (by_expert * weights.to(hidden.dtype)[:, None, :, None]).flatten(-2)
        output = weighted @ up
        bias = (weights @ self.up_bias).to(hidden.dtype)
        return output + bias[:, None]

    def expand(self, session: int, growth: Growth) -> None:
        """Prepare the layer for `session` (0 is the base): add an expert if one is due, and choose what trains.

        An expert is due in session 1 and every `growth.interval` sessions after it. At `growth.max_experts`, two are
        merged first to make room.
        """
        if session and growth.enabled and (session - 1) % growth.interval == 0:
            while growth.max_experts and self.count >= growth.max_experts:
                self._merge_closest()
            if growth.init == "random" or not self.count:
                self._add_fresh()
            else:
                for name in _TENSORS:  # Eq. 7–11: the new expert and its router row are the mean of the old ones
                    self.append(name, getattr(self, name).mean(0, keepdim=True))
        self.requires_grad_(self.count > 0)
        if session and self.count and not growth.train_old:
            for parameter in self.parameters():
                parameter.register_hook(_newest_only)

    def _add_fresh(self) -> None:
        """Add a random expert. Its up-projection starts at zero, so at first it outputs nothing."""
        for name in _TENSORS:
            row = torch.zeros(1, *getattr(self, name).shape[1:])
            bound = row.shape[-1] ** -0.5
            self.append(name, row.uniform_(-bound, bound) if name in ("down", "router") else row)

    @torch.no_grad()
    def _merge_closest(self) -> None:
        """Replace the two experts whose parameters are closest by their weighted average.

        The merged expert's router bias is the log-sum-exp of the two. If they were equal, it therefore gets the sum of
        their routing weights, and the layer's output does not change.
        """
        flat = torch.cat([getattr(self, name).reshape(self.count, -1) for name in _TENSORS[:-1]], 1)
        distances = torch.cdist(flat, flat).fill_diagonal_(torch.inf)
        kept, dropped = pair = sorted(divmod(int(distances.argmin()), self.count))
        shares = self.router_bias[pair].softmax(0)
        for name in _TENSORS:
            rows = getattr(self, name).clone()
            rows[kept] = rows[pair].logsumexp(0) if name == "router_bias" else torch.tensordot(shares, rows[pair], 1)
            self.assign(name, torch.cat([rows[:dropped], rows[dropped + 1 :]]))


def _newest_only(grad: Tensor) -> Tensor:
    """Zero the gradient of every expert but the last."""
    return torch.cat([torch.zeros_like(grad[:-1]), grad[-1:]])
