"""What the rows share: scratch space, images, and stopwatches."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class Unavailable(Exception):
    """The row cannot be measured here."""


class Timed(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str

    def json(self) -> Any:
        return json.loads(self.output)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    readings = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        readings.append(time.perf_counter() - started)
    return statistics.median(readings)


def python(*arguments: object, **environment: str) -> Timed:
    """Time a fresh interpreter, imports and all."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        )
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{errors.read()}")
    return Timed(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


@dataclass(frozen=True)
class Bench:
    folder: Path
    options: argparse.Namespace

    def images(self, classes: int, count: int, first_class: int = 0) -> Path:
        """A folder of that many classes with up to `count` images each: linked from --data, or generated."""
        root = self.folder / f"images-{first_class}-{classes}-{count}"
        real = sorted(path for path in self.options.data.iterdir() if path.is_dir()) if self.options.data else []
        for number in () if root.exists() else range(first_class, first_class + classes):
            folder = root / (real[number].name if number < len(real) else f"class {number}")
            folder.mkdir(parents=True)
            for path in sorted(real[number].iterdir())[:count] if number < len(real) else ():
                (folder / path.name).symlink_to(path.absolute())
            for index in () if number < len(real) else range(count):
                _generate(number, index, folder / f"{index}.jpg")
        return root

    def uncached(self, work: Callable[[], object], repeats: int = 1) -> float:
        """The median seconds of `work` in this process, each time without any cached features."""

        def once() -> float:
            for file in self.folder.glob("cache/features/*.sqlite"):
                file.unlink()
            return seconds(work)

        return statistics.median(once() for _ in range(repeats))

    def fscil(self, place: str, *arguments: object, cache: str | None = None) -> Timed:
        """A command on the store `place`, whose cache is its own unless another place's is named."""
        store, cached = self.folder / place / "store", self.folder / (cache or place) / "cache"
        return python("-m", "fscil", *arguments, FSCIL_STORE=str(store), FSCIL_CACHE=str(cached))


def _generate(label: int, index: int, path: Path) -> None:
    import numpy as np
    from PIL import Image

    pattern = np.random.default_rng(label).uniform(40, 215, (4, 4, 3)).repeat(16, 0).repeat(16, 1)
    noisy = pattern + np.random.default_rng([label, index]).normal(0, 25, pattern.shape)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).resize((256, 256)).save(path, quality=90)
