"""Turn what users type into an fsspec filesystem, and keep secrets out of what is shown."""

import os
import re
from typing import Any

import fsspec

from fscil.errors import FscilError

# Without these, s3fs hides other clients' keys and takes minutes to give up on a dead server.
_S3 = {
    "use_listings_cache": False,
    "max_concurrency": 1,  # else each read asks for the size first, which doubles the requests
    "config_kwargs": {"connect_timeout": 5, "retries": {"max_attempts": 1}, "max_pool_connections": 32},
}


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def absolute(url: str) -> str:
    """The same place, named so that a process in another folder finds it."""
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
    return url.rstrip("/")


def filesystem(url: str) -> tuple[Any, str]:
    if is_local(url):
        return fsspec.filesystem("file"), absolute(url)
    try:
        fs, path = fsspec.url_to_fs(url, **(_S3 if url.startswith(("s3://", "s3a://")) else {}))
    except (ImportError, ValueError) as error:
        raise FscilError(f"Cannot open {redact(url)}: {error}") from error
    return fs, path.rstrip("/")


def in_parallel(fs: Any) -> dict[str, int]:
    """Options with which `get_file` and `put_file` move the parts of a large file side by side."""
    return {"max_concurrency": 10} if "s3" in fs.protocol else {}


def redact(text: str) -> str:
    """Remove passwords and query strings (signatures) from every URL in `text`."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^\s/@:]+:[^\s@]*@", "://", text))


def refuse_credentials(url: str) -> None:
    """For URLs that are recorded or become Prefect parameters."""
    if redact(url) != url:
        raise FscilError(
            f"The URL of {redact(url)} holds a password or a query. Give the plain URL, and put credentials in the "
            "environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL)."
        )
