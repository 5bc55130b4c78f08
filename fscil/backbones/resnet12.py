"""The ResNet-12 of the few-shot literature, which timm lacks."""

import itertools

from torch import Tensor, nn
from torch.nn import functional as F

_WIDTHS = (3, 64, 160, 320, 640)


def _convolution(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Stage(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_convolution(inputs, width, 3),
            nn.LeakyReLU(0.1, inplace=True),
            *_convolution(width, width, 3),
            nn.LeakyReLU(0.1, inplace=True),
            *_convolution(width, width, 3),
        )
        self.shortcut = nn.Sequential(*_convolution(inputs, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        # The activation is monotonic, so pooling before it gives the same result with a quarter of the work.
        return F.leaky_relu(F.max_pool2d(self.body(x) + self.shortcut(x), 2), 0.1)


class ResNet12(nn.Module):
    """Four residual stages, each of which halves the resolution. Maps (n, 3, side, side) to (n, 640)."""

    num_features = _WIDTHS[-1]

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.Sequential(*(_Stage(*widths) for widths in itertools.pairwise(_WIDTHS)))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="leaky_relu")

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(images).mean((2, 3))
