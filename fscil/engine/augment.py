"""Augment whole batches on the device.

Each image's random numbers are drawn beforehand, so its result does not depend on which worker handles it.
"""

import math

import torch
from scipy.special import betaincinv
from torch import Tensor
from torch.nn import functional as F

from fscil.config.methods import Augmentation

_DRAWS = 14
_MIXUP_ALPHA = 0.8


def draw(count: int, generator: torch.Generator) -> Tensor:
    """Uniform numbers for one batch. The last three are shared by all its images, as Mixup and CutMix are per batch."""
    draws = torch.rand(count, _DRAWS, generator=generator)
    draws[:, -3:] = draws[0, -3:].clone()
    draws[:, -1] = float(betaincinv(_MIXUP_ALPHA, _MIXUP_ALPHA, float(draws[0, -2])))
    return draws


def to_unit(pixels: Tensor) -> Tensor:
    """(n, side, side, 3) uint8 to (n, 3, side, side) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def centre(images: Tensor, crop: float) -> Tensor:
    side = images.shape[-1]
    margin = (side - round(side * crop)) // 2
    return images[..., margin : side - margin, margin : side - margin]


def augment(pixels: Tensor, draws: Tensor, config: Augmentation, size: int) -> Tensor:
    """Crop, mirror, turn, rotate, shift and resize in one resampling; then change the contrast."""
    area, x, y, mirror, turn, angle, shift_x, shift_y, contrast = (2 * draws[:, :9] - 1).unbind(1)
    zoom = (config.min_area + (1 - config.min_area) * area.abs()).sqrt()
    angle = angle * math.radians(config.rotate) + (2 * turn).floor() * (math.pi / 2 * config.turns)
    flip = torch.where((mirror < 0) & config.flip, -1.0, 1.0)
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    x, y = (1 - zoom) * x + 2 * config.translate * shift_x, (1 - zoom) * y + 2 * config.translate * shift_y
    affine = torch.stack([cos * flip, -sin, x, sin * flip, cos, y], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, [len(pixels), 3, size, size], align_corners=False)
    images = F.grid_sample(to_unit(pixels), grid, "bicubic", "reflection", align_corners=False)
    if config.contrast:
        grey = images.mean((1, 2, 3), keepdim=True)
        images = (grey + (images - grey) * (1 + config.contrast * contrast).view(-1, 1, 1, 1)).clamp(0, 1)
    return images


def mix(images: Tensor, targets: Tensor, draws: Tensor, config: Augmentation) -> tuple[Tensor, Tensor]:
    """Mixup or CutMix between neighbours 2i and 2i + 1, which always go to the same worker. `targets` are one-hot."""
    if not config.mixup + config.cutmix:
        return images, targets
    count, size = len(images), images.shape[-1]
    partner = (torch.arange(count, device=images.device) ^ 1).clamp(max=count - 1)
    choice, area, blend = (column.view(-1, 1, 1) for column in draws[:, -3:].unbind(1))
    axis = (torch.arange(size, device=images.device) + 0.5) / size
    across, down = ((axis - draws[:, column, None]).abs() < area[:, 0].sqrt() / 2 for column in (9, 10))
    box = (down[:, :, None] & across[:, None, :]).float()
    foreign = torch.where(choice < config.mixup, blend, torch.where(choice < config.mixup + config.cutmix, box, 0))
    return images.lerp(images[partner], foreign[:, None]), targets.lerp(targets[partner], foreign.mean((1, 2))[:, None])
