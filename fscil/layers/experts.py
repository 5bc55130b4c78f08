"""ABMoE and DEE: adapter experts under a soft router, and how they grow (DEM-ViT Eq. 1–3 and 7–11)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fscil.config.methods import Experts, Growth
from fscil.layers.growing import Growing

_TENSORS = ("down", "down_bias", "up", "up_bias", "router", "router_bias")


class ExpertLayer(Growing):
    """Every tensor has one row per expert."""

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
        """Eq. 2: (n, experts) from each image's class token."""
        return F.linear(summary.float(), self.router, self.router_bias).softmax(-1)

    def forward(self, tokens: Tensor, summary: Tensor) -> Tensor:
        """Eq. 3 for (n, tokens, width). Weighing the narrow hidden units makes all experts one pair of products."""
        down, down_bias, up = (rows.flatten(0, 1).to(tokens.dtype) for rows in (self.down, self.down_bias, self.up))
        weights = self.scale * self.weights(summary)
        hidden = F.relu(F.linear(tokens, down, down_bias)).unflatten(-1, self.down.shape[:2])
        hidden = (hidden * weights.to(hidden.dtype)[:, None, :, None]).flatten(-2)
        return hidden @ up + (weights @ self.up_bias).to(hidden.dtype)[:, None]

    def expand(self, session: int, growth: Growth) -> None:
        """Add an expert if `session` is due one, first making room for it at the cap, and set what trains."""
        if session and growth.enabled and (session - 1) % growth.interval == 0:
            while growth.max_experts and self.count >= growth.max_experts:
                self._merge_closest()
            if growth.init == "random" or not self.count:
                self._add_fresh()
            else:
                for name in _TENSORS:  # Eq. 7–11
                    self.append(name, getattr(self, name).mean(0, keepdim=True))
        self.requires_grad_(self.count > 0)
        if session and self.count and not growth.train_old:
            for parameter in self.parameters():
                parameter.register_hook(lambda grad: torch.cat([torch.zeros_like(grad[:-1]), grad[-1:]]))

    def _add_fresh(self) -> None:
        """The up-projection starts at zero, so a fresh expert outputs nothing."""
        for name in _TENSORS:
            row = torch.zeros(1, *getattr(self, name).shape[1:])
            bound = row.shape[-1] ** -0.5
            self.append(name, row.uniform_(-bound, bound) if name in ("down", "router") else row)

    @torch.no_grad()
    def _merge_closest(self) -> None:
        """Average the two most alike experts. Equal experts merge without changing the output, since the merged one
        gets the sum of their routing weights."""
        flat = torch.cat([getattr(self, name).reshape(self.count, -1) for name in _TENSORS[:-1]], 1)
        distances = torch.cdist(flat, flat).fill_diagonal_(torch.inf)
        pair = sorted(divmod(int(distances.argmin()), self.count))
        shares = self.router_bias[pair].softmax(0)
        for name in _TENSORS:
            rows = getattr(self, name).clone()
            rows[pair[0]] = rows[pair].logsumexp(0) if name == "router_bias" else torch.tensordot(shares, rows[pair], 1)
            self.assign(name, torch.cat([rows[: pair[1]], rows[pair[1] + 1 :]]))
