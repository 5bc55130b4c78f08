"""Bring a method to the state that a catalogue calls for: by the base session, a refit or a replay."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import torch
from more_itertools import ilen

from fscil.backbones import hub
from fscil.backbones.text import TextEncoder
from fscil.catalogue.contents import Catalogue, read_catalogue
from fscil.catalogue.images import Images
from fscil.catalogue.migration import upgraded
from fscil.engine import Engine
from fscil.engine.checkpoint import Checkpoint
from fscil.engine.features import FeatureStore
from fscil.hashing import derive_seed
from fscil.heads.confidence import HeldOutScores
from fscil.methods import METHODS, Method, TrainingBatch
from fscil.records import Base, Commit, Job, Pretrained, Table
from fscil.session import state
from fscil.session.keys import base_key
from fscil.session.stages import BatchMaker, Stage, stages_of
from fscil.store.blobs import Blobs
from fscil.store.log import Log


@dataclass(frozen=True)
class Learned:
    """`numbers` has the class of each output row. After the base session, `base` does not name its parts yet.

    `stored_parts` is set if the method is just as an earlier version stored it.
    """

    method: Method
    engine: Engine
    numbers: list[int]
    base: Base
    text_width: int
    text_encoder: Pretrained | None
    trainable_parameters: int
    stored_parts: dict[str, str] | None = None


def learn_base(job: Job, catalogue: Catalogue, blobs: Blobs) -> Learned:
    config = job.draft.config.for_base()
    key = base_key(config, hub.pretrained_fingerprint(config), job.imagery, catalogue)
    engine = Engine(config.engine, derive_seed(config.seed_for("init"), 0), Checkpoint(blobs.store, key))
    torch.manual_seed(engine.seed)
    method, text_width = state.create(config, engine.device)
    text = TextEncoder(config.semantics) if config.semantics else None
    (stage,) = stages_of(catalogue, method.replays, reads_text=False)
    numbers = list(stage.new_classes)
    # The order of the images decides the batches, so another order would give a seed another model.
    by_class_name = sorted(stage.labels.items(), key=lambda image: catalogue.names[image[1]])
    stage = stage._replace(labels=dict(by_class_name))

    torch.manual_seed(engine.seed)  # again, since building the backbone drew numbers too
    method.expand(0, len(numbers))
    trainable = _trainable_parameters(method)
    batch = BatchMaker(catalogue, blobs, job.imagery, text).batch(0, stage, numbers)
    batch = replace(batch, base_rows=batch.labels, trained=method.trains_encoder_on(batch.labels))
    _calibrate(method, method.learn(batch, engine), batch, engine)
    _store_features(job, catalogue, blobs, method, engine)

    trained = dict(zip(batch.images.ids, batch.trained.tolist(), strict=True))
    rows = {number: row for row, number in enumerate(numbers)}
    images = [image for image in (*catalogue.training, *catalogue.held_out) if image.part != "test"]
    table = Table(rows=tuple((image.id, rows[image.number], trained.get(image.id, False)) for image in images))
    base = Base(key=key, parts={}, images=table)
    return Learned(method, engine, numbers, base, text_width, text.identity if text else None, trainable)


def learn_changes(job: Job, catalogue: Catalogue, blobs: Blobs) -> Learned:
    """Go on from the newest stored model that has learned only stages of this catalogue, or else from the base."""
    config, parent = job.draft.config, job.parent.learned()
    engine, replays = Engine(config.engine), METHODS[config.method.name].replays
    stages = stages_of(catalogue, replays, reads_text=parent.text_width > 0)
    start, done = _starting_point(job, blobs, stages, replays)
    method = state.restore(config, start.learned(), blobs, engine.device, only_base=not done)
    numbers = list(start.learned().numbers) if done else []
    _store_features(job, catalogue, blobs, method, engine)

    text = _text_encoder(job.parent, blobs)
    maker = BatchMaker(catalogue, blobs, job.imagery, text)
    trainable = start.metrics.trainable_parameters if start.metrics else 0
    for session, stage in list(enumerate(stages))[done:]:
        numbers += stage.new_classes
        # A refit is given session 1 however many batches there were, so that their number cannot change its result.
        batch = maker.batch(session if replays else 1, stage, numbers)
        engine.seed = derive_seed(config.seed_for("init"), batch.session)
        torch.manual_seed(engine.seed)
        if session:
            method.expand(session, batch.new_classes)
            if held_out := method.learn(batch, engine):
                method.confidence.fit(*held_out)
        elif method.derived_parts or not _is_as_trained(batch, catalogue):
            _calibrate(method, method.refit(batch, engine), batch, engine)
        trainable = _trainable_parameters(method)
    stored = start.learned().parts if done == len(stages) else None
    text_encoder = text.identity if text else None
    return Learned(method, engine, numbers, parent.base, parent.text_width, text_encoder, trainable, stored)


def _starting_point(job: Job, blobs: Blobs, stages: list[Stage], replays: bool) -> tuple[Commit, int]:
    """A commit, and how many of `stages` its model has learned. With 0, only its base is of use."""
    parent = job.parent.learned()

    def stages_in(commit: Commit) -> list[Stage]:
        return stages_of(read_catalogue(blobs, commit), replays, reads_text=parent.text_width > 0)

    learned = stages_in(job.parent)
    if learned == stages[: len(learned)]:
        return job.parent, len(learned)
    shared = ilen(takewhile(bool, map(operator.eq, learned, stages)))
    if shared == 0:
        return job.parent, 0
    log, images = Log(blobs.store, job.stream), read_catalogue(blobs, job.parent).images
    before_change = images[next(iter(learned[shared].labels))].version - 1
    if before_change not in log.pruned():
        earlier = upgraded(log, log.read(before_change))
        if earlier.model and earlier.model.base.parts == parent.base.parts:
            learned = stages_in(earlier)
            if learned == stages[: len(learned)]:
                return earlier, len(learned)
    return job.parent, 0


def _is_as_trained(batch: TrainingBatch, catalogue: Catalogue) -> bool:
    """Whether the batch has just the images and labels on which the base session trained."""
    trained = {id_ for id_, image in catalogue.base.items() if image.trained}
    return trained == set(batch.images.ids) and batch.labels.equal(batch.base_rows)


def _calibrate(method: Method, held_out: HeldOutScores | None, batch: TrainingBatch, engine: Engine) -> None:
    if held_out is None:
        with torch.no_grad():
            scores = method.classify(method.embed(batch.images, engine))
        held_out = HeldOutScores(scores, batch.labels.to(scores.device))
    method.confidence.fit(*held_out)


def _store_features(job: Job, catalogue: Catalogue, blobs: Blobs, method: Method, engine: Engine) -> None:
    """Store the features of all of the job's new images, so that no edit has to encode one. A benchmark's are not."""
    split = job.draft.split
    if not method.fixes_encoder or (split and job.draft.version <= split.sessions):
        return
    engine.feature_store = feature_store = FeatureStore(blobs.store, job.imagery, engine.runtime.precision)
    for images in _by_new_pack(job, catalogue, blobs):
        for encoder in method.encoders():
            vectors = dict(zip(images.ids, engine.embed(encoder, images).cpu(), strict=True))
            if engine.device.rank == 0:  # `embed` stored what it computed, but not what this machine's cache had
                feature_store.write(encoder, dict(zip(images.ids, images.packs, strict=True)), vectors)


def _by_new_pack(job: Job, catalogue: Catalogue, blobs: Blobs) -> Iterator[Images]:
    new = [image for image in catalogue.images.values() if image.version == job.draft.version]
    for pack in job.draft.packs:
        if images := [image for image in new if image.pack == pack]:
            yield Images.of(blobs, images, job.imagery)


def _text_encoder(parent: Commit, blobs: Blobs) -> TextEncoder | None:
    """One that already knows the prototypes in the parent's part `text`."""
    semantics, model = parent.config.semantics, parent.learned()
    if semantics is None:
        return None
    descriptions = map(read_catalogue(blobs, parent).descriptions.get, model.numbers)
    classes = zip(model.classes, descriptions, strict=True)
    rows = state.read_part(blobs, model.parts["text"])["rows"] if "text" in model.parts else ()
    known = dict(zip(classes, rows, strict=False))
    return TextEncoder(semantics, model.text_encoder, known)


def _trainable_parameters(method: Method) -> int:
    return sum(parameter.numel() for parameter in method.parameters() if parameter.requires_grad)
