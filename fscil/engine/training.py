"""The training loop over images. The same code runs in a single process and on each rank of DDP.

Each step takes one *batch*, which is the same for any number of workers. Each rank takes a share of the batch, and
splits that into *passes* that fit its memory. The passes' gradients add up to that of the whole batch.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from fscil.config.methods import Augmentation, Schedule
from fscil.console import log, progress
from fscil.engine import augment
from fscil.engine.checkpoint import Checkpoint, resume
from fscil.engine.device import Device
from fscil.engine.optimise import ScheduledOptimizer, step_count, trainable
from fscil.engine.pixels import PixelFeed, PixelSource
from fscil.hashing import derive_seed

_CHECK_EVERY = 10  # steps between checks of the loss, because reading it makes the CPU wait for the device


@dataclass(frozen=True)
class TrainingSpec:
    """What to train on, and how.

    `rows` are the indices into `pixels` and `labels` of the images to use. `classes` is the number of classes, and
    `size` is the side, in pixels, at which the network sees the images.
    """

    pixels: PixelSource
    labels: Tensor
    rows: Tensor
    classes: int
    size: int
    schedule: Schedule
    augmentation: Augmentation


def train(objective: nn.Module, spec: TrainingSpec, device: Device, seed: int, checkpoint: Checkpoint | None) -> None:
    """Minimise the mean of `objective(images, targets)`, which returns one loss per image.

    `images` are (n, 3, size, size), and `targets` are (n, classes): one-hot, unless mixing blends them. With a
    `checkpoint`, training resumes from it if it exists, and rank 0 saves to it after every epoch.
    """
    per_epoch = math.ceil(len(spec.rows) / spec.schedule.batch_size)
    steps = step_count(spec.schedule, per_epoch)
    if not steps or not trainable(objective):
        return
    scheduled = ScheduledOptimizer(objective, spec.schedule, steps)
    first = 0
    if checkpoint and (saved := device.gather(checkpoint.read() if device.rank == 0 else None)[0]):
        first = resume(saved, objective, scheduled.optimizer)
        log.info("Resuming the base session after epoch %d.", first)
    wrapped = objective
    if device.workers > 1:
        wrapped = DistributedDataParallel(objective, broadcast_buffers=False, gradient_as_bucket_view=True)
    per_pass, batch_size = device.images_per_pass(spec.size, training=True), spec.schedule.batch_size
    # A CUDA graph can hold neither DDP's hooks nor gradients that accumulate over passes.
    graphs = device.workers == 1 and batch_size <= per_pass
    images_left = (steps - first * per_epoch) * batch_size // device.workers
    run = device.compiled(wrapped, images_left, graphs)
    feed = PixelFeed(spec.pixels, device, reused=steps > per_epoch)
    total = torch.zeros((), device=device.where)
    saving = checkpoint.saving(objective, scheduled.optimizer) if checkpoint and device.rank == 0 else nullcontext()
    with progress("train", steps - min(steps, first * per_epoch)) as advance, saving as save:
        for step, rows, draws in _batches(spec, seed, first, per_epoch, steps):
            passes = list(_passes(len(rows), device, per_pass))
            for index, (part, weight) in enumerate(passes):
                images, targets = _examples(spec, feed, rows[part], draws[part])
                # The ranks exchange gradients only once per step, in the last pass.
                defer_sync = isinstance(wrapped, DistributedDataParallel) and index < len(passes) - 1
                with wrapped.no_sync() if defer_sync else nullcontext():  # type: ignore[operator]
                    with device.autocast():
                        loss = run(images, targets).sum() * weight
                    loss.backward()
                total += loss.detach()
            scheduled.step(step)
            ends_epoch = (step + 1) % per_epoch == 0 or step + 1 == steps
            if ends_epoch or step % _CHECK_EVERY == 0:
                scheduled.require_finite(device.total(total), step)
                total.zero_()
            if save and ends_epoch:
                save(step // per_epoch + 1)
            advance(1)
    if device.workers > 1:  # each rank has its own BatchNorm statistics, so copy those of rank 0 to all
        for buffer in objective.buffers():
            if buffer.numel() and buffer.is_floating_point():
                torch.distributed.broadcast(buffer, 0)


def _batches(
    spec: TrainingSpec, seed: int, first: int, per_epoch: int, steps: int
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield each step's index, rows and augmentation draws, from epoch `first` on. All ranks get the same.

    Each epoch has its own seed, so resuming needs no generator state. An epoch's last batch is filled up with its first
    images, so every batch has the same shape.
    """
    size = min(spec.schedule.batch_size, len(spec.rows))
    for epoch in range(first, math.ceil(steps / per_epoch)):
        generator = torch.Generator().manual_seed(derive_seed(seed, epoch))
        order = spec.rows[torch.randperm(len(spec.rows), generator=generator)].repeat(2)
        for index in range(min(per_epoch, steps - epoch * per_epoch)):
            rows = order[index * size : (index + 1) * size]
            yield epoch * per_epoch + index, rows, augment.draw(size, generator)


def _passes(count: int, device: Device, per_pass: int) -> Iterator[tuple[slice, float]]:
    """Yield this rank's passes over `count` images, each as a slice of the batch and a weight for its summed loss.

    The weight makes DDP's average over the ranks equal to the mean over the whole batch. Every pass starts at an even
    index, so the pairs that `augment.mix` blends stay together.
    """
    share = device.share(count)
    if share.start == share.stop:
        # There are more ranks than pairs. This rank has no images, but must still join the exchange of gradients.
        yield slice(0, 2), 0.0
        return
    own = share.stop - share.start
    pass_count = math.ceil(own / per_pass)
    length = 2 * math.ceil(own / pass_count / 2)
    for start in range(share.start, share.stop, length):
        # BatchNorm cannot train on one image, so a single image left at the end joins the pass before it.
        if start == share.start or share.stop - start > 1:
            stop = start + length if share.stop - start - length > 1 else share.stop
            yield slice(start, stop), device.workers / count


def _examples(spec: TrainingSpec, feed: PixelFeed, rows: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    draws = feed.send(draws)
    images = augment.augment(feed[rows], draws, spec.augmentation, spec.size)
    targets = feed.send(F.one_hot(spec.labels[rows], spec.classes).float())
    return augment.mix(images, targets, draws, spec.augmentation)
