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

# The (base classes, ways, shots) for which each data set's standard shot lists were drawn.
_STANDARD = {"cifar100": (60, 5, 5), "mini-imagenet": (60, 5, 5), "cub200": (100, 10, 5)}


class Dataset:
    """The labelled images of a benchmark, readable until `stack` closes.

    They are read from `url`, or if that is None, from the public data set called `name`. `samples` holds no repeats.
    `published` is true if the files are in their authors' layout. Then `classes` are in the published order and shot
    lists can name the files; otherwise `classes` are alphabetical.
    """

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
        """Return the ids of the images that the standard shot lists name for the `sessions` after the base.

        The set is empty if no lists are configured, or if they do not apply to this copy of the data or this protocol.
        """
        shape = (protocol.base_classes, protocol.ways, protocol.shots)
        standard_shape = _STANDARD.get(protocol.dataset or "") == shape
        standard_protocol = standard_shape and protocol.order == "listed" and not protocol.validation
        if not (protocol.shot_lists and self.published and standard_protocol):
            return set()
        ids = {_file_name(sample.path): sample.id for sample in self.collection.samples if sample.part == "train"}
        shots = set()
        for session in range(2, sessions + 2):  # the lists count the base as session 1
            for line in _read_list(f"{protocol.shot_lists}/session_{session}.txt"):
                if _file_name(line) not in ids:
                    raise BadInput(f"The shot list of session {session} names {line}, which is not a training image.")
                shots.add(ids[_file_name(line)])
        return shots


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _read_list(url: str) -> list[str]:
    """Return the image paths in one shot list."""
    try:
        file = Location(url).single_file()
        return file.read().decode("utf-8-sig").split() if file else []
    except FscilError as error:
        raise FscilError(
            f"Cannot read the standard shot list. {error} Set protocol.shot_lists to a folder that holds the lists, "
            "or to null to draw shots by seed."
        ) from error
