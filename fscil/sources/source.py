"""Turn any source into items. `run`, `submit`, the inbox and `predict` all read through this module."""

import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from fscil.console import log
from fscil.errors import BadInput
from fscil.sources import files
from fscil.sources.archives import unpack
from fscil.sources.files import File, Location
from fscil.sources.folders import label_by_folder
from fscil.sources.items import Item
from fscil.sources.limits import check_file_count
from fscil.sources.manifest import Manifest, read_manifest
from fscil.sources.parquet import parquet_items


class Source:
    """A folder, archive, CSV, Parquet file or single image at `url`.

    Its items stay readable until `stack` closes. A problem with one image is added to `faults`, and a problem with the
    whole source raises `BadInput`. If `confined`, links inside the source are not followed.
    """

    def __init__(self, url: str, stack: ExitStack, confined: bool = False) -> None:
        self.location = Location(url, confined)
        self.faults: list[str] = []
        self._stack = stack

    def tree(self) -> list[File]:
        """List the files of a folder or an archive. Any other file is listed alone."""
        single = self.location.single_file()
        if single:
            return unpack(single, self._stack) if single.is_a(*files.ARCHIVES) else [single]
        found: list[File] = []
        for file in self.location.walk():
            found.append(file)
            check_file_count(len(found), self.location.shown)
        return found

    def labelled(self, tree: Sequence[File] | None = None) -> Iterator[Item]:
        """Yield the source's images with their labels. Pass `tree` if its files are already listed."""
        single = self.location.single_file() if tree is None else None
        if single and single.is_a(*files.MANIFESTS):
            yield from read_manifest(single, True).items(self._find_listed_file, True, self.faults)
        else:
            yield from self._labelled(self.tree() if tree is None else tree, nested=False)

    def unlabelled(self) -> Iterator[Item]:
        """Yield every image, under the full path by which the user would find it.

        A local folder is walked as the items are consumed, so the first ones come at once.
        """
        single, shown = self.location.single_file(), self.location.shown
        if single is None:
            yield from self._unlabelled(self.location.walk(), shown.rstrip("/") + "/", nested=False)
        elif single.is_a(*files.MANIFESTS):
            yield from read_manifest(single, False).items(self._find_listed_file, False, self.faults)
        elif single.is_a(*files.ARCHIVES, ".parquet"):
            yield from self._unlabelled([replace(single, path=shown)], "", nested=False)
        else:
            yield Item(shown, single.read)

    def _unlabelled(self, tree: Iterable[File], prefix: str, nested: bool) -> Iterator[Item]:
        """Yield the images in `tree`. `nested` means that it came from an archive, so no further one is opened."""
        for file in tree:
            if file.is_a(*files.IMAGES, *files.OTHER_IMAGES):
                yield Item(prefix + file.path, file.read)
            elif file.is_a(".parquet"):
                yield from parquet_items(file, False, self._stack, self.faults)
            elif file.is_a(*files.ARCHIVES) and not nested:
                yield from self._unlabelled(unpack(file, self._stack), f"{prefix}{file.path}/", nested=True)

    def _labelled(self, tree: Sequence[File], nested: bool) -> Iterator[Item]:
        """Read Parquet files and archives, then label loose images by the CSVs in `tree`, or else by folder."""
        images, descriptions, tables, others = [], [], [], []
        for file in tree:
            if file.is_a(*files.IMAGES, *files.OTHER_IMAGES):
                images.append(file)
            elif file.name.lower() == files.DESCRIPTION:
                descriptions.append(file)
            elif file.is_a(*files.MANIFESTS):
                tables.append(file)
            elif file.is_a(".parquet"):
                yield from parquet_items(file, True, self._stack, self.faults)
            elif file.is_a(*files.ARCHIVES) and not nested:
                yield from self._labelled(unpack(file, self._stack), nested=True)
            elif file.stamp == "link" or file.is_a(*files.ARCHIVES):
                self.faults.append(f"{file.path} is a link or an archive inside an archive. Put its files there.")
            elif not files.is_sidecar(file):
                others.append(file.path)
        if others:
            log.warning("Passed over %d files that are not images, such as %s.", len(others), others[0])
        if manifests := self._manifests(tables):
            yield from self._listed(manifests, images)
        else:
            yield from label_by_folder(images, descriptions, self.faults)

    def _manifests(self, tables: Sequence[File]) -> list[Manifest]:
        """Read the CSVs as manifests, skipping those that `predict` wrote.

        Any other CSV raises `BadInput`. If it was meant to give the labels, skipping it would make `images/` a class.
        """
        manifests = []
        for file in tables:
            try:
                manifest = read_manifest(file, True)
            except BadInput as error:
                raise BadInput(f"{error} If it does not list the labels, move it out of the folder.") from error
            if "confidence" in manifest.columns:
                log.warning("Passed over %s, which holds predictions.", file.path)
            else:
                manifests.append(manifest)
        return manifests

    def _listed(self, manifests: Sequence[Manifest], images: Sequence[File]) -> Iterator[Item]:
        """Yield the images that the manifests list. A row can name only a file among `images`."""
        by_path = {unicodedata.normalize("NFC", file.path): file for file in images}
        unlisted = set(by_path)

        def resolver(folder: str) -> Callable[[str], File]:
            def resolve(path: str) -> File:
                full = unicodedata.normalize("NFC", posixpath.normpath(posixpath.join(folder, path)))
                if full.startswith(("/", "../")) or "://" in path:
                    raise BadInput(f"{path!r} points outside the batch. Use a path relative to the CSV.")
                if full not in by_path:
                    raise BadInput(f"{path!r} is not an image in the batch.")
                unlisted.discard(full)
                return by_path[full]

            return resolve

        for manifest in manifests:
            yield from manifest.items(resolver(posixpath.dirname(manifest.file.path)), True, self.faults)
        if unlisted:
            log.warning("Passed over %d images that no CSV row names, such as %s.", len(unlisted), min(unlisted))

    def _find_listed_file(self, path: str) -> File:
        """Find the file that a row names when the source is the CSV itself. `path` is a URL, or relative to the CSV."""
        if "://" in path:
            location = Location(path)
            full = location.root
        else:
            location = self.location
            full = posixpath.join(posixpath.dirname(location.root), path)
        try:
            file = location.find(full, path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            file = None
        if file is None:
            raise BadInput(f"{path!r} is not a file. Paths are relative to the CSV's folder.")
        return file


def unlabelled_items(urls: Sequence[str], stack: ExitStack, faults: list[str]) -> Iterator[Item]:
    """Yield the images of several sources, and add their faults to `faults`. A source with no image is a fault."""
    for url in urls:
        source, empty = Source(url, stack), True
        for item in source.unlabelled():
            empty = False
            yield item
        faults.extend(source.faults)
        if empty and not source.faults:
            faults.append(f"{source.location.shown} holds no images.")
