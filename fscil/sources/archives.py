"""Read the files inside a zip or tar archive. An entry's name is never used as a path on disk."""

import io
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

from fscil.cache import cache_folder
from fscil.errors import BadInput
from fscil.sources.files import File, is_litter
from fscil.sources.limits import check_expansion, check_file_count

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)


def local_copy(file: File, stack: ExitStack) -> IO[bytes]:
    """Open `file` for fast seeking until `stack` closes. A remote file is first copied to a temporary file."""
    try:
        opened = stack.enter_context(file.open())
    except BadInput as error:
        raise BadInput(f"{file.path} {error}") from error
    if file.fetch is None:
        return opened
    copy = stack.enter_context(tempfile.TemporaryFile(dir=cache_folder("tmp")))  # noqa: SIM115
    shutil.copyfileobj(opened, copy, 8 << 20)
    copy.seek(0)
    return copy


def unpack(archive: File, stack: ExitStack) -> list[File]:
    """List the archive's files, sorted by path. Any thread can read them until `stack` closes."""
    source = local_copy(archive, stack)
    try:
        entries = _zip(archive, source) if archive.is_a(".zip") else _tar(archive, source, stack)
        return sorted((file for file in entries if not is_litter(file.path)), key=lambda file: file.path)
    except UnicodeDecodeError as error:
        raise BadInput(f"{archive.path} has file names that are not UTF-8. Unpack it and use the folder.") from error
    except _DAMAGE as error:
        raise BadInput(f"{archive.path} is damaged or incomplete ({error}). Copy it again.") from error


def _zip(archive: File, source: IO[bytes]) -> Iterator[File]:
    """Yield a zip's files. Each is decompressed only when it is read."""
    opened = zipfile.ZipFile(source, metadata_encoding="utf-8")
    entries = [entry for entry in opened.infolist() if not entry.is_dir()]
    check_file_count(len(entries), archive.path)
    check_expansion(sum(entry.file_size for entry in entries), archive.size, archive.path)

    def read(entry: zipfile.ZipInfo) -> IO[bytes]:
        try:
            with opened.open(entry) as member:
                return io.BytesIO(member.read(entry.file_size))
        except (*_DAMAGE, RuntimeError) as error:  # zipfile raises RuntimeError for an encrypted entry
            raise BadInput(f"cannot be unpacked ({error})") from error

    for entry in entries:
        yield File(_relative_path(entry.filename, archive), entry.file_size, partial(read, entry))


def _tar(archive: File, source: IO[bytes], stack: ExitStack) -> Iterator[File]:
    """Yield a tar's files. A compressed tar can only be read in order, so all are copied into one temporary file."""
    spool = stack.enter_context(tempfile.TemporaryFile(dir=cache_folder("tmp")))  # noqa: SIM115

    def read(offset: int, size: int) -> IO[bytes]:
        return io.BytesIO(os.pread(spool.fileno(), size, offset))

    with tarfile.open(fileobj=source, mode="r|*") as opened:
        for count, entry in enumerate(opened, 1):
            check_file_count(count, archive.path)
            if entry.isdir():
                continue
            path, offset = _relative_path(entry.name, archive), spool.tell()
            check_expansion(offset + entry.size, archive.size, archive.path)
            if not entry.isfile():
                raise BadInput(f"{archive.path}: {path} is a link or a device. Pack it with `tar --dereference`.")
            shutil.copyfileobj(opened.extractfile(entry) or io.BytesIO(), spool)
            yield File(path, entry.size, partial(read, offset, entry.size))
    spool.flush()


def _relative_path(name: str, archive: File) -> str:
    """Normalise an entry's name to forward slashes, and refuse one that leads out of the archive."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or name.startswith(("/", "\\")):
        raise BadInput(f"{archive.path}: the entry {name!r} points outside the archive. Pack it with relative paths.")
    return "/".join(parts)
