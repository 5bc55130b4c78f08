"""Read the benchmarks that their authors do not publish as one folder per class.

Each reader in `LAYOUTS` returns None if the files are not in its layout. They are then read as any other source.
"""

import csv
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fscil.errors import BadInput
from fscil.sources.files import File
from fscil.sources.items import Item, Part

_BOTH: tuple[Part, Part] = ("train", "test")


class Layout(NamedTuple):
    """A data set's images, and its classes in the published order. Items have the file names that shot lists use."""

    items: list[Item]
    classes: list[str]


class _Tree:
    """Look up files relative to `root`, the folder that holds the file `marker`. `root` is None if no folder does."""

    def __init__(self, files: Sequence[File], marker: str) -> None:
        markers = (file.path for file in files if f"/{file.path}".endswith(f"/{marker}"))
        self.root = next((path.removesuffix(marker) for path in markers), None)
        self._files = {file.path: file for file in files}

    def __getitem__(self, path: str) -> File:
        if (file := self._files.get(f"{self.root}{path}")) is None:
            raise BadInput(f"{self.root}{path} is missing from the data set. Download it again.")
        return file

    def lines(self, path: str) -> list[str]:
        return [line.strip() for line in self[path].read().decode("utf-8-sig").splitlines() if line.strip()]

    def pairs(self, path: str) -> dict[str, str]:
        """Read a file in which each line is a key, a space and a value."""
        return dict(line.split(maxsplit=1) for line in self.lines(path))

    def item(self, path: str, label: str, part: Part) -> Item:
        return Item(path, self[path].read, label, part)


class _ArraysOnly(pickle.Unpickler):
    """Load CIFAR's pickles safely. A pickle can call any function, so only those that build arrays are allowed."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module.startswith("numpy") and name in allowed:
            return allowed[name]
        raise BadInput(f"This is not CIFAR-100: its pickle asks for {module}.{name}.")


def cifar100(files: Sequence[File]) -> Layout | None:
    """Read CIFAR-100's Python version: the pickles `meta`, `train` and `test`."""
    tree = _Tree(files, "meta")
    if tree.root is None:
        return None

    def load(name: str) -> Any:
        try:
            return _ArraysOnly(io.BytesIO(tree[name].read()), encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise BadInput(f"{tree.root}{name} is damaged. Download the data set again.") from error

    classes, items = load("meta")["fine_label_names"], []
    for part in _BOTH:
        batch = load(part)
        images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        for index, label in enumerate(batch["fine_labels"]):
            items.append(Item(f"{part}/{index}", partial(_bitmap, images[index]), classes[label], part))
    return Layout(items, classes)


def cub200(files: Sequence[File]) -> Layout | None:
    """Read CUB-200-2011, whose text files give each numbered image its path, class and part."""
    tree = _Tree(files, "train_test_split.txt")
    if tree.root is None:
        return None
    classes, labels, is_train = map(tree.pairs, ("classes.txt", "image_class_labels.txt", "train_test_split.txt"))
    items = [
        tree.item(f"images/{path}", classes[labels[number]], "train" if is_train[number] == "1" else "test")
        for number, path in tree.pairs("images.txt").items()
    ]
    return Layout(items, list(classes.values()))


def aircraft(files: Sequence[File]) -> Layout | None:
    """Read FGVC-Aircraft with the variants as classes. Its training and validation images are both trained on."""
    tree = _Tree(files, "images_variant_trainval.txt")
    if tree.root is None:
        return None
    items = [
        tree.item(f"images/{number}.jpg", variant, part)
        for part, listing in zip(_BOTH, ("trainval", "test"), strict=True)
        for number, variant in tree.pairs(f"images_variant_{listing}.txt").items()
    ]
    return Layout(items, tree.lines("variants.txt"))


def mini_imagenet(files: Sequence[File]) -> Layout | None:
    """Read the copy that FSCIL papers use, in which `split/train.csv` and `split/test.csv` share all 100 classes."""
    tree = _Tree(files, "split/train.csv")
    if tree.root is None:
        return None
    items = [
        tree.item(f"images/{name}", label, part)
        for part in _BOTH
        for name, label in csv.reader(tree.lines(f"split/{part}.csv")[1:])
    ]
    return Layout(items, list(dict.fromkeys(item.label for item in items)))


def digits() -> Layout:
    """Load the UCI handwritten digits (E. Alpaydin and C. Kaynak) that scikit-learn ships."""
    from sklearn.datasets import load_digits

    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    data = load_digits()
    images = (255 - data.images * (255 / 16)).round().astype(np.uint8)  # ink from 0 to 16 becomes dark on white
    items = [Item(f"{n}.bmp", partial(_bitmap, images[n]), names[label]) for n, label in enumerate(data.target)]
    return Layout(items, names)


def _bitmap(pixels: NDArray[np.uint8]) -> bytes:
    """Encode pixels as a BMP file, because an item holds the bytes of an image file."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    return file.getvalue()


LAYOUTS: dict[str | None, Callable[[Sequence[File]], Layout | None]] = {
    "cifar100": cifar100,
    "cub200": cub200,
    "aircraft": aircraft,
    "mini-imagenet": mini_imagenet,
}
