"""Whole commands with `--local`, from files to the table, imports and warm-up included."""

import argparse
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import psutil
from PIL import Image

from benchmarks.baselines import Spec
from benchmarks.harness import Bench, Unavailable, python, seconds

SMALL, BASE = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch16_224.augreg_in21k"


def _against_baselines(bench: Bench, data: Path, spec: Spec, *arguments: object, stock: bool = True) -> dict[str, Any]:
    own = bench.fscil(f"own-{data.name}", "run", *arguments, "--data", data, "--local", "--json")
    found = {"seconds": own.seconds, "average_accuracy": own.json()["average_accuracy"]}
    for kind in ("plain", "stock") if stock and not bench.options.no_stock else ("plain",):
        other = python("-m", "benchmarks.baselines", kind, data, json.dumps(asdict(spec)))
        found |= {f"{kind}_seconds": other.seconds, f"times_{kind}": other.seconds / own.seconds}
        found[f"{kind}_average_accuracy"] = sum(other.json()) / len(other.json())
    return found


def frozen(bench: Bench) -> dict[str, Any]:
    """Class means on a frozen backbone; then the same images under another head, with fewer shots."""
    data = bench.images(21, 100)
    found = _against_baselines(
        bench, data, Spec(SMALL, 112, epochs=0), "quick", "--set=method.name=prototype", stock=False
    )
    again = bench.fscil(f"own-{data.name}", "run", "quick-frozen", "--set=protocol.shots=1", "--data", data, "--local")
    exact = ("--set=method.name=prototype", "--set=engine.precision=fp32")
    fp32 = bench.fscil("fp32", "run", "quick", *exact, "--data", data, "--local")
    return found | {"again_seconds": again.seconds, "times_plain_in_fp32": found["plain_seconds"] / fp32.seconds}


def dem_vit(bench: Bench) -> dict[str, Any]:
    """DEM-ViT's schedule on the small backbone and a small set, which any device can run."""
    small = (f"--set=backbone.name={SMALL}", "--set=backbone.size=112")
    return _against_baselines(bench, bench.images(21, 20), Spec(SMALL, 112), "dem-vit-ucm", *small)


def papers(bench: Bench) -> dict[str, Any]:
    """The papers' configs on the real sets. Hours on a CPU."""
    options, found = bench.options, {}
    if options.ucm:
        found["dem-vit-ucm"] = _against_baselines(bench, options.ucm, Spec(BASE, 224), "dem-vit-ucm")
    if options.resisc45:
        found["dem-vit-resisc45"] = _against_baselines(
            bench, options.resisc45, Spec(BASE, 224, 20, 5), "dem-vit-resisc45"
        )
    if options.cifar100:
        offline = ("--data", options.cifar100, "--set=protocol.shot_lists=null")
        found["sdc-cifar100"] = {"seconds": bench.fscil("sdc", "run", "sdc-cifar100", *offline, "--local").seconds}
    if not found:
        raise Unavailable("pass --ucm, --resisc45 or --cifar100")
    return found


def precision(bench: Bench) -> dict[str, Any]:
    """Average accuracy in bf16 less that in fp32, seed by seed: with trained experts, and frozen."""
    data, found = bench.images(21, 100), {}
    for config in ("quick", "quick-frozen"):
        command = ("run", config, "--data", data, "--local", "--json")
        runs = {
            kind: [bench.fscil(kind, *command, f"--set=engine.precision={kind}", f"--set=seed={n}") for n in range(5)]
            for kind in ("bf16", "fp32")
        }
        scores = {kind: [run.json()["average_accuracy"] for run in timed] for kind, timed in runs.items()}
        scores["difference"] = [fast - exact for fast, exact in zip(*scores.values(), strict=True)]
        found[config] = {name: {"mean": mean(values), "spread": stdev(values)} for name, values in scores.items()}
    return found


def scaling(bench: Bench) -> dict[str, Any]:
    """Ten times the images, for `run` and for `predict`. The sessions' own seconds leave the imports out."""
    runs = [
        bench.fscil(str(count), "run", "quick-frozen", "--data", bench.images(21, count), "--local", "--json")
        for count in (10, 100)
    ]
    work = [sum(session["learning_seconds"] for session in run.json()["sessions"]) for run in runs]
    tiny = ("--set=backbone.name=test_vit", "--set=backbone.size=32", "--set=backbone.pretrained=false")
    bench.fscil("tiny", "run", "quick-frozen", *tiny, "--data", bench.images(21, 10), "--local")
    image = bench.folder / "small.jpg"
    Image.open(next(bench.images(21, 10).glob("*/*"))).resize((64, 64)).save(image)
    content, predictions = image.read_bytes(), []
    for count in (1000, 100_000):
        for number in range(count):
            file = bench.folder / f"many-{count}/{number // 1000}/{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content + f"{count} {number}".encode())  # so that none is known to the cache
        predictions.append(
            bench.fscil("tiny", "predict", bench.folder / f"many-{count}", "-o", bench.folder / "out.csv")
        )
    return {
        "run_times_longer": runs[1].seconds / runs[0].seconds,
        "learning_times_longer": work[1] / work[0],
        "predict_1000_and_100000": {
            "seconds": [p.seconds for p in predictions],
            "peak_megabytes": [p.peak_megabytes for p in predictions],
        },
    }


def streaming(bench: Bench) -> dict[str, Any]:
    """Train a debug model on 2,000 and on 20,000 images. Mapped files, which the kernel can drop, are not counted."""
    tiny = (
        "backbone.name=test_vit",
        "backbone.size=224",
        "backbone.pretrained=false",
        "method.semantics.enabled=false",
    )
    brief = ("method.schedule.epochs=1", "protocol.base_classes=18", "protocol.ways=2", "protocol.dataset=null")
    found = {}
    for count in (100, 1000):
        data = Bench(bench.folder, argparse.Namespace(data=None)).images(20, count)
        with _private_peak() as peak:
            run = bench.fscil(
                str(count), "run", "dem-vit-ucm", *(f"--set={s}" for s in tiny + brief), "--data", data, "--local"
            )
        pixels = sum(file.stat().st_size for file in bench.folder.glob(f"{count}/cache/pixels/*"))
        found[f"{20 * count}_images"] = {
            "seconds": run.seconds,
            "pixel_megabytes": pixels / 1e6,
            "peak_private_megabytes": max(peak) / 1e6,
        }
    return found


@contextmanager
def _private_peak() -> Iterator[list[int]]:
    """Readings of the memory that this process's children hold apart from mapped files."""
    readings, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.Error):
                infos = [child.memory_info() for child in psutil.Process().children()]
                readings.append(sum(info.rss - info.shared for info in infos))

    threading.Thread(target=watch).start()
    try:
        yield readings
    finally:
        done.set()


def startup(bench: Bench) -> dict[str, Any]:
    bench.fscil("idle", "init", "quick")
    torch = seconds(lambda: python("-c", "import torch"), 5)
    shares = {
        f"{name}_share": seconds(lambda name=name: bench.fscil("idle", name), 5) / torch
        for name in ("--help", "status")
    }
    return {"import_torch_seconds": torch, **shares}
