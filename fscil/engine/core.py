"""What a method may ask for: train on images, fit on features, embed."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fscil.catalogue.tables import Images
from fscil.config.experiment import EngineSettings
from fscil.config.methods import Schedule
from fscil.console import progress
from fscil.engine.allocator import keep_freed_memory
from fscil.engine.checkpoint import Checkpoint
from fscil.engine.device import Device
from fscil.engine.encoder import Encoder
from fscil.engine.features import FeatureCache
from fscil.engine.optimise import ScheduledOptimizer, step_count
from fscil.engine.pixels import PixelFeed
from fscil.engine.training import TrainingSpec, train
from fscil.errors import Diverged
from fscil.imagery.decoding import Pixels

_CACHE_EVERY = 2048


class Engine:
    def __init__(self, settings: EngineSettings, seed: int = 0, checkpoint: Checkpoint | None = None) -> None:
        self.device = Device.detect(settings)
        if not self.device.is_gpu:
            keep_freed_memory()
        self.seed = seed
        self._checkpoint = checkpoint

    def train(self, objective: nn.Module, spec: TrainingSpec) -> None:
        """See `training.train`. Modules are left in evaluation mode."""
        train(objective.train(), spec, self.device, self.seed, self._checkpoint)
        objective.eval()

    def fit(self, module: nn.Module, loss: Callable[[], Tensor], schedule: Schedule) -> None:
        """Minimise `loss` over what trains in `module`, in fp32. An epoch is one step."""
        steps = step_count(schedule, 1)
        scheduled = ScheduledOptimizer(module, schedule, steps)
        total = torch.zeros((), device=self.device.where)
        for step in range(steps):
            value = loss()
            value.backward()
            total += value.detach()
            scheduled.step(step)
        scheduled.require_finite(total, steps - 1)

    def embed(self, encoder: Encoder, images: Images, rows: Tensor | None = None) -> Tensor:
        """Features of `rows` on the device. Only what no rank's cache holds is computed, shared among the ranks."""
        wanted = {images.ids[row]: row for row in (range(len(images)) if rows is None else rows.tolist())}
        cache = FeatureCache(encoder, images.imagery, self.device)
        features = cache.read(list(wanted))
        absent = set().union(*self.device.gather([id_ for id_ in wanted if id_ not in features]))
        missing = [id_ for id_ in wanted if id_ in absent]
        own = missing[self.device.share(len(missing))]
        computed = []
        with progress("embed", len(own)) as advance:
            for start in range(0, len(own), _CACHE_EVERY):
                ids = own[start : start + _CACHE_EVERY]
                chosen = torch.tensor([wanted[id_] for id_ in ids])
                vectors = self.encode(encoder, images.pixels, chosen, advance, len(own)).cpu()
                cache.write(ids, vectors)
                computed.append((ids, vectors))
        for ids, vectors in itertools.chain(*self.device.gather(computed)):
            features.update(zip(ids, vectors, strict=True))
        order = images.ids if rows is None else [images.ids[row] for row in rows.tolist()]
        result = torch.stack([features[id_] for id_ in order])
        if not result.isfinite().all():
            raise Diverged("The encoder's features are not finite. Lower the learning rate (method.schedule.lr).")
        return result.to(self.device.where)

    @torch.no_grad()
    def encode(
        self,
        encoder: Encoder,
        pixels: Pixels,
        rows: Tensor,
        advance: Callable[[int], None] = lambda _: None,
        job: int = 0,
    ) -> Tensor:
        """Features of pixels, computed here and not cached. They are part of a `job` of that many images."""
        feed = PixelFeed(pixels, self.device, reused=False)
        run = self.device.compiled(encoder, job * len(encoder.views) // 3)  # a third of the cost of training
        outputs = []
        per_pass = self.device.images_per_pass(encoder.backbone.architecture.size, training=False)
        full = max(1, per_pass // len(encoder.views))
        for part in rows.split(full):
            with self.device.autocast():  # a shorter last part is not worth compiling again
                outputs.append((run if len(part) == full else encoder)(feed[part]).clone())
            advance(len(part))
        return torch.cat(outputs)
