"""Serve batches of uint8 images from the device if they fit there, and from the mapped file if not."""

import math

import numpy as np
import torch
from torch import Tensor

from fscil.catalogue.images import Images
from fscil.engine.device import Device
from fscil.imagery.decoding import Pixels

_UPLOAD_ROWS = 1024

PixelSource = Pixels | Images


class PixelFeed:
    def __init__(self, pixels: PixelSource, device: Device, reused: bool) -> None:
        self._pixels, self._device = pixels, device
        self._resident: Tensor | None = None
        if reused and device.is_gpu and math.prod(pixels.shape) < torch.cuda.mem_get_info(device.where)[0] // 4:
            resident = torch.empty(pixels.shape, dtype=torch.uint8, device=device.where)
            for rows in torch.arange(len(pixels)).split(_UPLOAD_ROWS):
                resident[int(rows[0]) : int(rows[-1]) + 1] = self[rows]
            self._resident = resident

    def __getitem__(self, rows: Tensor) -> Tensor:
        if self._resident is not None:
            return self._resident[self.send(rows)]
        # Straight into pinned memory: a second copy would take as long as the GPU does to embed the batch.
        batch = torch.empty((len(rows), *self._pixels.shape[1:]), dtype=torch.uint8, pin_memory=self._device.is_gpu)
        if isinstance(self._pixels, Images):
            self._pixels.read(rows.tolist(), batch.numpy())
        else:
            np.take(self._pixels, rows.numpy(), 0, batch.numpy(), "clip")  # any other mode buffers
        return self.send(batch)

    def send(self, values: Tensor) -> Tensor:
        """Copy to the device without waiting for it, so that the next batch is read while it computes."""
        return (values.pin_memory() if self._device.is_gpu else values).to(self._device.where, non_blocking=True)
