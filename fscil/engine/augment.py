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
    """All the random numbers that a batch of `count` images needs, (count, 14), in [0, 1].

    Columns 0–8 drive `augment`, and 9 and 10 place each image's CutMix box. The last three are the same in every row,
    because mixing is decided per batch: the choice of Mixup, CutMix or neither, the box's area, and Mixup's blend. The
    blend follows a Beta distribution, and all the others are uniform.
    """
    draws = torch.rand(count, _DRAWS, generator=generator)
    draws[:, -3:] = draws[0, -3:].clone()
    draws[:, -1] = float(betaincinv(_MIXUP_ALPHA, _MIXUP_ALPHA, float(draws[0, -2])))
    return draws


def to_unit(pixels: Tensor) -> Tensor:
    """Convert uint8 pixels, (n, side, side, 3), to floats in [0, 1], (n, 3, side, side)."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def centre(images: Tensor, crop: float) -> Tensor:
    """The central square of `images`, (..., side, side), whose side is the share `crop` of theirs."""
    side = images.shape[-1]
    margin = (side - round(side * crop)) // 2
    return images[..., margin : side - margin, margin : side - margin]


def augment(pixels: Tensor, draws: Tensor, config: Augmentation, size: int) -> Tensor:
    """Turn uint8 `pixels`, (n, side, side, 3), into augmented float images, (n, 3, size, size).

    Cropping, mirroring, turning, rotating, shifting and resizing are one affine resampling, after which the contrast is
    changed. `draws` holds these images' rows of `draw`.
    """
    # Each of these is (n,), uniform in [-1, 1). The sampling grid also runs from -1 to 1, so a side has length 2.
    area, x, y, mirror, turn, angle, shift_x, shift_y, contrast = (2 * draws[:, :9] - 1).unbind(1)
    zoom = (config.min_area + (1 - config.min_area) * area.abs()).sqrt()
    quarter_turns = (2 * turn).floor()
    angle = angle * math.radians(config.rotate) + quarter_turns * (math.pi / 2 * config.turns)
    flip = torch.where((mirror < 0) & config.flip, -1.0, 1.0)
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    centre_x = (1 - zoom) * x + 2 * config.translate * shift_x
    centre_y = (1 - zoom) * y + 2 * config.translate * shift_y
    affine = torch.stack([cos * flip, -sin, centre_x, sin * flip, cos, centre_y], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, [len(pixels), 3, size, size], align_corners=False)
    images = F.grid_sample(to_unit(pixels), grid, "bicubic", "reflection", align_corners=False)
    if config.contrast:
        grey = images.mean((1, 2, 3), keepdim=True)
        gain = (1 + config.contrast * contrast).view(-1, 1, 1, 1)
        images = (grey + (images - grey) * gain).clamp(0, 1)
    return images


def mix(images: Tensor, targets: Tensor, draws: Tensor, config: Augmentation) -> tuple[Tensor, Tensor]:
    """Apply Mixup or CutMix to `images`, (n, 3, size, size), and their one-hot `targets`, (n, classes).

    Images 2i and 2i + 1 are mixed with each other. A batch is only ever split between such pairs, so the result does
    not depend on the number of workers.
    """
    if not config.mixup + config.cutmix:
        return images, targets
    count, size = len(images), images.shape[-1]
    partner = (torch.arange(count, device=images.device) ^ 1).clamp(max=count - 1)
    choice, area, blend = (column.view(-1, 1, 1) for column in draws[:, -3:].unbind(1))
    axis = (torch.arange(size, device=images.device) + 0.5) / size
    half_side = area[:, 0].sqrt() / 2
    across, down = ((axis - draws[:, column, None]).abs() < half_side for column in (9, 10))
    box = (down[:, :, None] & across[:, None, :]).float()
    box_or_nothing = torch.where(choice < config.mixup + config.cutmix, box, 0)
    partner_share = torch.where(choice < config.mixup, blend, box_or_nothing)  # of each pixel, (n, size, size)
    mixed_images = images.lerp(images[partner], partner_share[:, None])
    mixed_targets = targets.lerp(targets[partner], partner_share.mean((1, 2))[:, None])
    return mixed_images, mixed_targets
