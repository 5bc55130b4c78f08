"""The training loop over images: the same code in one process and on each DDP rank."""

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
from fscil.engine.pixels import PixelFeed
from fscil.hashing import derive_seed
from fscil.imagery.decoding import Pixels

_CHECK_EVERY = 10  # looking at the loss waits for the device


@dataclass(frozen=True)
class TrainingSpec:
    """What to train on: `rows` of `pixels`, whose classes are `labels[rows]`, shown at `size` pixels."""

    pixels: Pixels
    labels: Tensor
    rows: Tensor
    classes: int
    size: int
    schedule: Schedule
    augmentation: Augmentation


def train(objective: nn.Module, spec: TrainingSpec, device: Device, seed: int, checkpoint: Checkpoint | None) -> None:
    """Minimise the mean of `objective(images, one-hot targets)`, which returns one loss per image."""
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
    run = device.compiled(wrapped, (steps - first * per_epoch) * batch_size // device.workers, graphs)
    feed = PixelFeed(spec.pixels, device, reused=steps > per_epoch)
    total = torch.zeros((), device=device.where)
    saving = checkpoint.saving(objective, scheduled.optimizer) if checkpoint and device.rank == 0 else nullcontext()
    with progress("train", steps - min(steps, first * per_epoch)) as advance, saving as save:
        for step, rows, draws in _batches(spec, seed, first, per_epoch, steps):
            passes = list(_passes(len(rows), device, per_pass))
            for index, (part, weight) in enumerate(passes):
                images, targets = _examples(spec, feed, rows[part], draws[part])
                quiet = isinstance(wrapped, DistributedDataParallel) and index < len(passes) - 1
                with wrapped.no_sync() if quiet else nullcontext():  # type: ignore[operator]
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
    if device.workers > 1:  # BatchNorm's statistics are each rank's own; all go on with those of rank 0
        for buffer in objective.buffers():
            if buffer.numel() and buffer.is_floating_point():
                torch.distributed.broadcast(buffer, 0)


def _batches(
    spec: TrainingSpec, seed: int, first: int, per_epoch: int, steps: int
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The global batches. Each epoch has its own seed, so resuming needs no generator state. All batches are full, the
    last being topped up from the epoch's start, so that shapes never change."""
    size = min(spec.schedule.batch_size, len(spec.rows))
    for epoch in range(first, math.ceil(steps / per_epoch)):
        generator = torch.Generator().manual_seed(derive_seed(seed, epoch))
        order = spec.rows[torch.randperm(len(spec.rows), generator=generator)].repeat(2)
        for index in range(min(per_epoch, steps - epoch * per_epoch)):
            yield epoch * per_epoch + index, order[index * size : (index + 1) * size], augment.draw(size, generator)


def _passes(count: int, device: Device, per_pass: int) -> Iterator[tuple[slice, float]]:
    """This rank's parts of a batch, weighted so that DDP's average over ranks is the mean over the whole batch."""
    share = device.share(count)
    if share.start == share.stop:  # more ranks than pairs: join the gradient exchange with weight zero
        yield slice(0, 2), 0.0
    own = share.stop - share.start
    length = 2 * math.ceil(own / math.ceil(own / per_pass) / 2) if own else 1
    for start in range(share.start, share.stop, length):
        # A last image on its own joins the pass before it: BatchNorm cannot train on one.
        if start == share.start or share.stop - start > 1:
            stop = start + length if share.stop - start - length > 1 else share.stop
            yield slice(start, stop), device.workers / count


def _examples(spec: TrainingSpec, feed: PixelFeed, rows: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    draws = feed.send(draws)
    images = augment.augment(feed[rows], draws, spec.augmentation, spec.size)
    targets = feed.send(F.one_hot(spec.labels[rows], spec.classes).float())
    return augment.mix(images, targets, draws, spec.augmentation)
