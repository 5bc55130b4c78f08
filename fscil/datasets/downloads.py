"""Fetch a public data set once."""

import hashlib
import urllib.request
from pathlib import Path
from typing import NamedTuple

from fscil.cache import cache_folder, machine_lock, staged
from fscil.console import log, progress
from fscil.errors import FscilError, Outage


class Download(NamedTuple):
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
    target = cache_folder("datasets") / download.url.rpartition("/")[2]
    with machine_lock(download.url):
        if target.exists():
            return target
        log.info("Downloading %s", download.url)
        hashed = hashlib.new(download.algorithm)
        try:
            with urllib.request.urlopen(download.url, timeout=30) as response, staged(target) as draft:
                with draft.open("wb") as file, progress("download", response.length) as advance:
                    while chunk := response.read(1 << 20):
                        file.write(chunk)
                        hashed.update(chunk)
                        advance(len(chunk))
                if response.length or download.checksum not in (None, hashed.hexdigest()):
                    raise FscilError(f"{download.url} arrived cut short or with the wrong checksum. Try again.")
        except OSError as error:
            raise Outage(f"Cannot download {download.url} ({error}). Fetch it yourself and pass --data.") from error
    return target
