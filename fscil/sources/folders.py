"""Label images by the folders that they are in, one folder per class."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from fscil.sources.files import File
from fscil.sources.items import PARTS, Item, Part


class _Place(NamedTuple):
    """What a folder's path says. For `set/test/forest`, the parents are `["set"]`, and the label is `forest`."""

    parents: list[str]
    part: Part
    label: str


def label_by_folder(images: Sequence[File], descriptions: Sequence[File], faults: list[str]) -> Iterator[Item]:
    """Yield each image with the name of its own folder as its label.

    Above the class folders there may be `train/` or `test/`, and folders that wrap all classes. Any other nesting makes
    the class ambiguous, and is named in `faults`. `descriptions` are the classes' `description.txt` files.
    """
    described = {_parent(file.path): _read_description(file, faults) for file in descriptions}
    image_folders = {_parent(file.path) for file in images}
    places = {folder: _place(folder) for folder in image_folders if folder}
    labels = {place.label.lower() for place in places.values()}
    if labels and labels <= PARTS.keys() and labels != {"train"}:
        faults.append(f"{', '.join(sorted(places))}: these hold images directly. Use train/CLASS/ and test/CLASS/.")
        return

    # A folder that holds class folders is not a class itself, even if images lie loose in it.
    wrappers = {_parent(folder) for folder in places} | {""}
    shared_depth = _shared_depth([place.parents for folder, place in places.items() if folder not in wrappers])
    nested = set()
    for file in images:
        folder = _parent(file.path)
        if folder in wrappers:
            faults.append(f"{file.path} lies beside the class folders. Move it into the folder of its class.")
            continue
        place = places[folder]
        if len(place.parents) > shared_depth:
            nested.add(folder)
        yield Item(file.path, file.read, place.label, place.part, described.get(folder, ""))
    faults.extend(
        f"{folder}/ is nested, so its class is ambiguous. Use one folder per class." for folder in sorted(nested)
    )


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _place(folder: str) -> _Place:
    """Split a folder's path. Its last name is always the label, because `train` can be a class too."""
    *above, label = folder.split("/")
    parts = [PARTS[name.lower()] for name in above if name.lower() in PARTS]
    parents = [name for name in above if name.lower() not in PARTS]
    return _Place(parents, parts[-1] if parts else "train", label)


def _shared_depth(paths: Sequence[list[str]]) -> int:
    """Count the leading folder names that all paths have in common."""
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _read_description(file: File, faults: list[str]) -> str:
    try:
        return " ".join(file.read().decode("utf-8-sig").split())
    except UnicodeDecodeError:
        faults.append(f"{file.path} is not UTF-8. Save it as UTF-8.")
        return ""
