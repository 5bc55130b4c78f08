"""Labels from a class-per-folder tree."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from fscil.sources.files import File
from fscil.sources.items import PARTS, Item, Part


def label_by_folder(images: Sequence[File], descriptions: Sequence[File], faults: list[str]) -> Iterator[Item]:
    """An image's own folder is its class. Above that may be `train/` or `test/`, and folders that wrap everything."""
    described = {file.path.rpartition("/")[0]: _text(file, faults) for file in descriptions}
    places = {folder: _place(folder) for folder in {file.path.rpartition("/")[0] for file in images} if folder}
    # A folder that holds other class folders is a wrapper, whatever images lie loose in it.
    wrappers = {folder.rpartition("/")[0] for folder in places} | {""}
    aboves = [above for folder, (above, _, _) in places.items() if folder not in wrappers]
    shared = list(takewhile(lambda names: len(set(names)) == 1, zip(*aboves, strict=False)))
    labels = {label.lower() for _, _, label in places.values()}
    if labels and labels <= PARTS.keys() and labels != {"train"}:
        faults.append(f"{', '.join(sorted(places))}: these hold images directly. Use train/CLASS/ and test/CLASS/.")
        return
    nested = set()
    for file in images:
        folder = file.path.rpartition("/")[0]
        if folder in wrappers:
            faults.append(f"{file.path} lies beside the class folders. Move it into the folder of its class.")
            continue
        above, part, label = places[folder]
        if len(above) > len(shared):
            nested.add(folder)
        yield Item(file.path, file.read, label, part, described.get(folder, ""))
    faults.extend(
        f"{folder}/ is nested, so its class is ambiguous. Use one folder per class." for folder in sorted(nested)
    )


def _place(folder: str) -> tuple[list[str], Part, str]:
    """The folders above the class, the part and the class. Only the former can name a part: `train` is a class too."""
    *above, label = folder.split("/")
    parts = [PARTS[name.lower()] for name in above if name.lower() in PARTS]
    return [name for name in above if name.lower() not in PARTS], parts[-1] if parts else "train", label


def _text(file: File, faults: list[str]) -> str:
    try:
        return " ".join(file.read().decode("utf-8-sig").split())
    except UnicodeDecodeError:
        faults.append(f"{file.path} is not UTF-8. Save it as UTF-8.")
        return ""
