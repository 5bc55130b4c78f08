"""Download a public data set into the cache, once per machine."""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from fscil.cache import cache_folder, machine_lock, settle
from fscil.console import log
from fscil.errors import FscilError, Outage


class Download(NamedTuple):
    """Where an archive is published, and its checksum in hexadecimal if the authors give one."""

    url: str
    algorithm: str = "sha256"
    checksum: str | None = None


DOWNLOADS = {
    "ucm": Download(
        "https://hf.co/datasets/torchgeo/ucmerced/resolve/7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a/UCMerced_LandUse.zip",
        "md5",
        "5b7ec56793786b6dc8a908e8854ac0e4",
    ),
    "resisc45": Download(
        "https://hf.co/datasets/isaaccorley/resisc45/resolve/883edc0eee77b2c84225472f10f126e3ed83fa6e/NWPU-RESISC45.zip",
        "md5",
        "75206b2e16446591afa88e2628744886",
    ),
    "whu-rs19": Download(
        "https://github.com/CAPTAIN-WHU/BED4RS/raw/main/datasets/WHU-RS19.zip",
        "sha256",
        "1b6dc34bcc7ea50c45c7fc74cd41ece25121412eaa923c9b4a30b482c1347cf0",
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "md5", "eb9058c3a382ffc7106e4002c42a8d85"
    ),
    # No checksum is published for this archive; a damaged copy fails gzip's own check when it is read.
    "aircraft": Download("https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz"),
}


def fetch(download: Download) -> Path:
    """Return the archive's path in the cache, downloading it first if it is not there.

    An archive gets that path only after its checks pass, so one that is already there is not hashed again.
    """
    target = cache_folder("datasets") / download.url.rpartition("/")[2]
    with machine_lock(download.url):
        if not target.exists():
            log.info("Downloading %s", download.url)
            # `trim_cache` deletes a folder of this name if a killed process leaves it behind.
            with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=target.parent) as scratch:
                settle(_retrieve(download, scratch), target)
    return target


def _retrieve(download: Download, folder: str) -> Path:
    """Download into `folder`, and check the file's length and checksum."""
    import pooch
    from requests.exceptions import ChunkedEncodingError

    pooch.get_logger().setLevel("WARNING")  # its notes are addressed to programmers
    known_hash = f"{download.algorithm}:{download.checksum}" if download.checksum else None
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=30, headers={"Accept-Encoding": "identity"}
    )
    try:
        return Path(pooch.retrieve(download.url, known_hash, path=folder, downloader=downloader))
    except ChunkedEncodingError as error:
        raise Outage(f"{download.url} arrived cut short. Try again.") from error
    except OSError as error:
        raise Outage(f"Cannot download {download.url} ({error}). Fetch it yourself and pass --data.") from error
    except ValueError as error:
        raise FscilError(f"{download.url} arrived with the wrong checksum. Try again.") from error
