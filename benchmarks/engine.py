"""Steady speed of the engine: ViT-B/16 at batch 128 on a GPU, the small backbone at batch 32 on a CPU."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

import fscil
from benchmarks.baselines import Learner, Spec
from benchmarks.harness import Bench, seconds
from fscil.backbones.backbone import Backbone
from fscil.catalogue.images import Images
from fscil.catalogue.packs import read_labels
from fscil.config import load_experiment
from fscil.config.methods import Schedule
from fscil.engine import Engine
from fscil.engine.optimise import trainable
from fscil.engine.training import TrainingSpec
from fscil.experiments.planning import Planner
from fscil.methods import METHODS
from fscil.methods.base import Objective
from fscil.store.blobs import writing
from fscil.store.objects import Store

GPU = torch.cuda.is_available()
SPEC = (
    Spec("vit_base_patch16_224.augreg_in21k", 224, pretrained=False)
    if GPU
    else Spec("vit_small_patch14_dinov2.lvd142m", 112, batch_size=32, pretrained=False)
)
BATCHES = 40 if GPU else 6
# Bytes per second and seconds per hop, assumed for the estimate of DDP: NVLink in a node, 100 Gbit/s between nodes.
LINKS = {8: (150e9, 5e-6), 64: (12.5e9, 20e-6)}


def _rate(work: Callable[[], object], images: int) -> dict[str, float]:
    def finished() -> None:
        work()
        if GPU:
            torch.cuda.synchronize()

    first, steady = seconds(finished), seconds(finished, 3)
    return {"images_per_second": images / steady, "warm_up_seconds": max(0, first - steady)}


def throughput(bench: Bench) -> dict[str, Any]:
    """DEM-ViT with two experts a block. Training includes data and augmentation; inference leaves decoding out.

    fscil runs both as it does for short jobs, and compiled, as it does for long ones on a GPU.
    """
    count = BATCHES * SPEC.batch_size
    data = bench.images(9, count // 8 * 5 // 4)
    changes = {"backbone.name": SPEC.backbone, "backbone.size": SPEC.size, "backbone.pretrained": False}
    config = load_experiment("dem-vit-ucm", changes | {"protocol.base_classes": 8, "protocol.ways": 1})
    with writing(Store(str(bench.folder / "store"))) as blobs, ExitStack() as stack:
        batch = Planner(blobs, str(data), stack).plan(config, "").batches[0]
        ids, names = zip(*read_labels(blobs, str(batch.train)), strict=True)
    count, labels = len(ids), torch.tensor([batch.classes.index(name) for name in names])
    images = Images(blobs, ids, [str(batch.train)] * count, batch.imagery)
    engine, backbone = Engine(config.engine), Backbone.create(config.backbone)
    backbone.freeze(engine.device.bf16)
    method: Any = METHODS["dem_vit"](config, [backbone], 768).to(engine.device.where)
    method.expand(0, 8)
    method.head.put(slice(None), torch.randn(method.head.rows.shape))
    schedule = Schedule(epochs=1, batch_size=SPEC.batch_size)
    spec = TrainingSpec(images, labels, torch.arange(count), 8, SPEC.size, schedule, method.settings.augmentation)
    objective, (encoder,) = Objective(method, method.loss), method.encoders()
    training, inference, peak = {}, {}, {}
    for name, compiles in (("fscil", False), ("fscil_compiled", True))[: 1 if bench.options.no_stock else 2]:
        own = Engine(config.engine.model_copy(update={"compile": compiles}))
        training[name] = _rate(lambda own=own: own.train(objective, spec), count)
        peak[name] = torch.cuda.max_memory_allocated() / 1e9 if GPU else None
        inference[name] = _rate(lambda own=own: own.encode(encoder, images, torch.arange(count)), count)

    rows = [(path, label) for label, folder in enumerate(sorted(data.iterdir())[:8]) for path in folder.iterdir()][
        :count
    ]
    for kind in ("plain",) if bench.options.no_stock else ("plain", "stock"):
        learner = Learner(kind, SPEC, torch.zeros(8, 768))
        ready = next(learner.batches(rows, False))[0]
        training[kind] = _rate(lambda learner=learner: learner.train(rows, 8, 1, 1e-3), count)
        with torch.no_grad():
            inference[kind] = _rate(
                lambda learner=learner, x=ready: [learner.features(x)[0].sum() for _ in range(BATCHES)],
                BATCHES * len(ready),
            )
    gradients = 4 * sum(parameter.numel() for parameter in trainable(method))
    step = SPEC.batch_size / max(training[name]["images_per_second"] for name in peak)
    return {
        "model": f"{SPEC.backbone}, {SPEC.size} px, batch {SPEC.batch_size}, {engine.device.name}",
        "training": _with_ratios(training),
        "inference": _with_ratios(inference),
        "peak_gpu_gigabytes": peak,
        "gradient_megabytes": gradients / 1e6,
        "step_seconds": step,
        "estimated_ddp_efficiency": {gpus: ddp_efficiency(step, gradients, gpus) for gpus in LINKS},
    }


def ddp_efficiency(step_seconds: float, gradient_bytes: float, gpus: int) -> float:
    """With the batch per GPU held fixed, and a ring all-reduce that overlaps with nothing."""
    bandwidth, hop = LINKS[gpus]
    return step_seconds / (step_seconds + 2 * (gpus - 1) * (gradient_bytes / gpus / bandwidth + hop))


def _with_ratios(rates: dict[str, dict[str, float]]) -> dict[str, Any]:
    baselines = {kind: rates[kind]["images_per_second"] for kind in ("plain", "stock") if kind in rates}
    return {
        name: rate | {f"times_{kind}": rate["images_per_second"] / other for kind, other in baselines.items()}
        for name, rate in rates.items()
    }


def warm_session(bench: Bench) -> dict[str, Any]:
    """A 5-way 5-shot session of `dem_sdc` in a process that has run one, beside embedding its 25 images once."""
    config = "best-vit-b" if GPU else "quick"
    stream = fscil.create_stream(
        config, bench.folder / "store", overrides={"method.schedule.max_steps": 2, "live.max_loss": 100}
    )
    stream.learn(bench.images(5, 10))
    learning = [stream.learn(bench.images(5, 5, first))[0].metrics.learning_seconds for first in (5, 10, 15)]
    predicting = bench.uncached(lambda: list(stream.predict(bench.images(5, 5, 5))), 3)
    return {
        "config": config,
        "seconds": min(learning[1:]),
        "times_predicting_its_images": min(learning[1:]) / predicting,
    }
