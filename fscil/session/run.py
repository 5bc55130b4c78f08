"""Restore, expand, learn, evaluate, propose."""

import time
from functools import partial

import pyarrow.parquet as pq
import torch

from fscil.backbones.backbone import Backbone
from fscil.catalogue.seen import extend_seen
from fscil.catalogue.tables import Images
from fscil.engine import Engine
from fscil.engine.checkpoint import Checkpoint
from fscil.hashing import derive_seed
from fscil.methods import TrainingBatch
from fscil.records import Commit, Job, Metrics, Model, base_key
from fscil.session import state
from fscil.session.evaluation import answer_tests, measure
from fscil.store.blobs import Blobs
from fscil.store.objects import Store


def run_session(job: Job) -> Commit | None:
    """The proposed commit. Under DDP every rank calls this, and all but the first get None."""
    started = time.perf_counter()
    store, batch, parent = Store(job.store), job.batch, job.parent.model
    blobs = Blobs(store, job.writer)
    config = job.parent.config if parent else job.parent.config.for_base()
    session = parent.session + 1 if parent else 0
    seed = derive_seed(config.seed_for("init"), session)
    checkpoint = None if parent else Checkpoint(store, base_key(config, batch))
    engine = Engine(config.engine, seed, checkpoint)

    torch.manual_seed(seed)
    if parent:
        method, text_width = state.restore(config, parent, blobs, engine.device), parent.text_width
    else:
        method, text_width = state.create(config, engine.device)
    positions = {name: index for index, name in enumerate(parent.classes if parent else ())}
    new = [name for name in batch.classes if name not in positions]
    positions |= {name: index for index, name in enumerate(new, len(positions))}
    classes = tuple(positions)

    torch.manual_seed(seed)  # again: restoring draws fewer numbers when the backbone is already loaded
    method.expand(session, len(new))
    trainable = sum(parameter.numel() for parameter in method.parameters() if parameter.requires_grad)
    taught = [Images(blobs, batch.train, batch.imagery)] if batch.train else []
    for images in taught:
        labels = torch.tensor(images.targets(positions))
        method.learn(TrainingBatch(session, images, labels, classes, len(new), batch.descriptions), engine)
    learned = time.perf_counter()

    tests = (*(parent.tests if parent else ()), *([batch.test] if batch.test else ()))
    held_out = [Images(blobs, blob, batch.imagery) for blob in tests]
    answers = answer_tests(method, classes, held_out, engine) if tests else None
    if engine.device.rank:
        return None
    model = Model(
        session=session,
        classes=classes,
        base_classes=parent.base_classes if parent else len(classes),
        imagery=batch.imagery,
        backbones=tuple(part.architecture for part in method.children() if isinstance(part, Backbone)),
        text_width=text_width,
        parts=state.save(method, blobs, engine.device),
        seen=extend_seen(blobs, parent.seen if parent else (), [*taught, *(held_out[-1:] if batch.test else ())]),
        tests=tests,
        answers=blobs.put(".parquet", partial(pq.write_table, answers)) if tests else None,
    )
    metrics = Metrics(
        session=session,
        classes=len(classes),
        **(measure(answers, classes[: model.base_classes], parent, blobs) if tests else {}),
        parameters=sum(parameter.numel() for parameter in method.parameters()),
        trainable_parameters=trainable,
        experts=max((layer.count for layer in method.expert_layers()), default=0),
        learning_seconds=learned - started,
        seconds=time.perf_counter() - started,
        device=engine.device.name,
        workers=engine.device.workers,
    )
    return job.parent.child("incremental" if parent else "base", batch, model=model, metrics=metrics)
