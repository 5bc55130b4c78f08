"""What a method may ask for: train on images, fit on features, embed."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fscil.catalogue.images import Images
from fscil.config.experiment import EngineSettings
from fscil.config.methods import Schedule
from fscil.console import progress
from fscil.engine.allocator import keep_freed_memory
from fscil.engine.checkpoint import Checkpoint
from fscil.engine.device import Device, runtime_of_process
from fscil.engine.encoder import Encoder
from fscil.engine.features import FeatureCache, FeatureStore
from fscil.engine.optimise import ScheduledOptimizer, step_count
from fscil.engine.pixels import PixelFeed, PixelSource
from fscil.engine.training import TrainingSpec, train
from fscil.errors import Diverged

_CACHE_EVERY = 2048


class Engine:
    """Once the encoder is trained, a session sets `feature_store`, which `embed` then reads and adds to."""

    def __init__(self, settings: EngineSettings, seed: int = 0, checkpoint: Checkpoint | None = None) -> None:
        self.runtime = runtime_of_process(settings)
        self.device = Device.detect(self.runtime)
        if not self.device.is_gpu:
            keep_freed_memory()
        self.seed = seed
        self.feature_store: FeatureStore | None = None
        self._checkpoint = checkpoint

    def train(self, objective: nn.Module, spec: TrainingSpec) -> None:
        """See `training.train`. Modules are left in evaluation mode."""
        train(objective.train(), spec, self.device, self.seed, self._checkpoint)
        self._checkpoint = self._checkpoint and self._checkpoint.following()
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
        """Features of `rows` on the device, from this machine's cache, else from the store, else computed."""
        order = range(len(images)) if rows is None else rows.tolist()
        wanted = {images.ids[row]: row for row in order}
        cache = FeatureCache(encoder, images.imagery, self.device)
        features = cache.read(list(wanted))
        uncached = {id_: images.packs[row] for id_, row in wanted.items() if id_ not in features}
        if self.feature_store and (stored := self.feature_store.read(encoder, uncached)):
            cache.write(list(stored), torch.stack(list(stored.values())))
            features |= stored
        absent = set().union(*self.device.gather([id_ for id_ in uncached if id_ not in features]))
        computed = self._compute(encoder, images, sorted(wanted[id_] for id_ in absent), cache)
        features |= computed
        result = torch.stack([features[images.ids[row]] for row in order])
        if not result.isfinite().all():
            raise Diverged("The encoder's features are not finite. Lower the learning rate (method.schedule.lr).")
        if self.feature_store and self.device.rank == 0:
            self.feature_store.write(encoder, {id_: images.packs[wanted[id_]] for id_ in computed}, computed)
        return result.to(self.device.where)

    def _compute(self, encoder: Encoder, images: Images, rows: list[int], cache: FeatureCache) -> dict[str, Tensor]:
        """Share the rows among the ranks, each of which gets all their features back, by image id."""
        own = sorted(rows, key=images.packs.__getitem__)[self.device.share(len(rows))]
        computed = []
        with progress("embed", len(own)) as advance:
            for start in range(0, len(own), _CACHE_EVERY):
                chosen = own[start : start + _CACHE_EVERY]
                ids = [images.ids[row] for row in chosen]
                vectors = self.encode(encoder, images, torch.tensor(chosen), advance, len(own)).cpu()
                cache.write(ids, vectors)
                computed.append((ids, vectors))
        gathered = itertools.chain(*self.device.gather(computed))
        return {id_: vector for ids, vectors in gathered for id_, vector in zip(ids, vectors, strict=True)}

    @torch.no_grad()
    def encode(
        self,
        encoder: Encoder,
        pixels: PixelSource,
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
