"""python -m tests.support.fixture: write a small store of the current format that uses each of its features."""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import fscil
from fscil.records import FORMAT
from tests.support.images import TINY, encoded, pixels, write

FIXTURE = Path(__file__).parents[1] / f"fixtures/format-{FORMAT}"
NETWORK = {
    "architecture": "test_vit",
    "model_args": {"embed_dim": 16, "depth": 2},
    "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3},
}
SMALL = {"backbone.name": "tiny/vit", "backbone.size": 16, "live.max_loss": 100}
METHODS = {
    "default": {"method.experts.width": 4, "method.projector.width": 8, "method.incremental.projector_weight": 0.1},
    "ridge": {"method.name": "ridge"},
    "dem_vit": {"method.name": "dem_vit", "method.experts.width": 4, "method.semantics.enabled": False},
    "sdc": {"method.name": "sdc", "method.projector.width": 8, "method.schedule.epochs": 5},
}


def batch(folder, looks, numbers):
    """`looks` maps each label to the colour of its images."""
    images = {f"{label}/{n}.png": encoded(pixels(look, n, 8)) for label, look in looks.items() for n in numbers}
    return write(Path(folder), images)


def main():
    shutil.rmtree(FIXTURE, ignore_errors=True)
    probes = batch(FIXTURE / "probes", {name: name for name in ("blue", "red", "yellow")}, [99])
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["FSCIL_CACHE"] = f"{scratch}/cache"
        write(Path("tiny/vit"), {"config.json": json.dumps(NETWORK).encode()})
        streams = {
            name: fscil.create_stream(TINY, FIXTURE / "store", name, SMALL | own) for name, own in METHODS.items()
        }
        for stream in streams.values():
            stream.learn(batch("base", {name: name for name in ("red", "green", "blue")}, range(10)))
            stream.learn(batch("more", {"yelow": "yellow"}, range(5)))
        streams["default"].erase("more/yelow/4.png")
        for stream in streams.values():
            stream.rename_class("yelow", "yellow")
        stream = streams["default"]
        stream.learn(batch("odd", {"gold": "yellow", "cyan": "cyan"}, range(5, 8)))
        stream.merge_classes("gold", "yellow")
        stream.remove_class("cyan")
        stream.learn(batch("undone", {"white": "white"}, range(3)))
        stream.withdraw("undone")
        stream.set({"live.holdout": 0.1})
        stream.rollback(9)
        answers = {name: [[row.label, row.confidence] for row in own.predict(probes)] for name, own in streams.items()}
    (FIXTURE / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
