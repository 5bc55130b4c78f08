"""Open the data of a benchmark, and its standard shot lists."""

from contextlib import ExitStack

from fscil.config.experiment import Protocol
from fscil.datasets import layouts
from fscil.datasets.downloads import DOWNLOADS, fetch
from fscil.errors import BadInput, FscilError
from fscil.sources.collection import Collection, without_repeats
from fscil.sources.files import Location
from fscil.sources.names import alphabetical
from fscil.sources.source import Source

# Base classes, ways and shots for which the field's lists were drawn.
_STANDARD = {"cifar100": (60, 5, 5), "mini-imagenet": (60, 5, 5), "cub200": (100, 10, 5)}


class Dataset:
    """`published` says that the files are in their authors' layout, so that shot lists can name them."""

    def __init__(self, name: str | None, url: str | None, stack: ExitStack) -> None:
        layout = layouts.digits() if name == "digits" and url is None else None
        if url is None and layout is None:
            if name not in DOWNLOADS:
                raise FscilError(f"Pass --data with the images: {name or 'this config'} has no public download.")
            url = str(fetch(DOWNLOADS[name]))
        source = Source("." if url is None else url, stack)
        tree = source.tree() if name in layouts.LAYOUTS else None
        if tree is not None:
            layout = layouts.LAYOUTS[name](tree)
        self.published = layout is not None
        self.collection = Collection(source, layout.items if layout else source.labelled(tree), stack)
        self.samples = without_repeats(self.collection.samples)
        self.classes = layout.classes if layout else alphabetical(sample.label for sample in self.samples)

    def listed_shots(self, protocol: Protocol, sessions: int) -> set[str]:
        """The ids of the standard shots, or none if this copy or this protocol cannot use them."""
        shape = (protocol.base_classes, protocol.ways, protocol.shots)
        fits = _STANDARD.get(protocol.dataset or "") == shape and protocol.order == "listed" and not protocol.validation
        if not (protocol.shot_lists and self.published and fits):
            return set()
        ids = {_file_name(sample.path): sample.id for sample in self.collection.samples if sample.part == "train"}
        shots = set()
        for session in range(2, sessions + 2):
            for line in _read_list(f"{protocol.shot_lists}/session_{session}.txt"):
                if _file_name(line) not in ids:
                    raise BadInput(f"The shot list of session {session} names {line}, which is not a training image.")
                shots.add(ids[_file_name(line)])
        return shots


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _read_list(url: str) -> list[str]:
    try:
        file = Location(url).single_file()
        return file.read().decode("utf-8-sig").split() if file else []
    except FscilError as error:
        raise FscilError(
            f"Cannot read the standard shot list. {error} Set protocol.shot_lists to a folder that holds the lists, "
            "or to null to draw shots by seed."
        ) from error
