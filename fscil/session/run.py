"""Learn, store the model, evaluate it, and propose the commit."""

import time
from typing import Any

from fscil.backbones.backbone import Backbone
from fscil.catalogue.contents import read_catalogue
from fscil.catalogue.images import Images
from fscil.records import Commit, Job, Metrics, Model, Table
from fscil.session import state
from fscil.session.evaluation import evaluate
from fscil.session.learning import learn_base, learn_changes
from fscil.session.stages import base_classes_of, later_sessions
from fscil.store.blobs import Blobs
from fscil.store.objects import Store
from fscil.store.tables import read_rows, with_tables_stored


def run_session(job: Job) -> Commit | None:
    """The job's draft with its model and metrics. Under DDP every rank calls this, and all but the first get None."""
    started = time.perf_counter()
    blobs, parent = Blobs(Store(job.store), job.writer), job.parent.model
    catalogue = read_catalogue(blobs, job.draft)
    learned = learn_changes(job, catalogue, blobs) if parent else learn_base(job, catalogue, blobs)
    method, engine, learning_seconds = learned.method, learned.engine, time.perf_counter() - started

    held_out = Images.of(blobs, catalogue.held_out, job.imagery)
    features = method.embed(held_out, engine) if len(held_out) else None
    if engine.device.rank:
        return None
    parts = learned.stored_parts or state.save(method, blobs, engine.device, parent.base.parts if parent else None)
    backbones = {name: part for name, part in method.named_children() if isinstance(part, Backbone)}
    trained_parts = {name: blob for name, blob in parts.items() if name not in (*backbones, *method.derived_parts)}
    answers, accuracies = Table(), dict[str, Any]()
    if features is not None:
        earlier_answers = read_rows(blobs, parent.answers) if parent else []
        answers, accuracies = evaluate(method, features, learned.numbers, catalogue, earlier_answers)

    model = Model(
        session=later_sessions(catalogue),
        classes=tuple(catalogue.names[number] for number in learned.numbers),
        numbers=tuple(learned.numbers),
        base_classes=len(base_classes_of(catalogue)),
        imagery=job.imagery,
        backbones=tuple(backbone.architecture for backbone in backbones.values()),
        text_width=learned.text_width,
        text_encoder=learned.text_encoder,
        parts=parts,
        base=learned.base if parent else learned.base.replace(parts=trained_parts),
        features=tuple(map(engine.feature_store.folder, method.encoders())) if engine.feature_store else (),
        answers=answers,
    )
    metrics = Metrics(
        session=model.session,
        classes=len(model.classes),
        **accuracies,
        parameters=sum(parameter.numel() for parameter in method.parameters()),
        trainable_parameters=learned.trainable_parameters,
        experts=max((layer.count for layer in method.expert_layers()), default=0),
        learning_seconds=learning_seconds,
        seconds=time.perf_counter() - started,
        device=engine.device.name,
        workers=engine.device.workers,
    )
    return with_tables_stored(blobs, job.draft.replace(model=model, metrics=metrics))
