"""Class names: when two spellings mean one class, and how a name reads as words."""

import re
import unicodedata
from collections.abc import Iterable

from fscil.console import log

_RUN_TOGETHER = {
    re.sub(" ", "", words): words
    for words in (
        "baseball diamond", "dense residential", "golf course", "medium residential", "mobile home park",
        "parking lot", "sparse residential", "storage tanks", "tennis court",
    )
}  # fmt: skip


def tidy(name: str) -> str:
    """One form for what looks the same: macOS decomposes accents, and exports add spaces and invisible padding."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", name)).split())


def class_key(name: str) -> str:
    """Equal for `Tennis Court`, `tennis_court` and `tenniscourt`; not for `A` and `a`, or `1-2` and `12`."""
    name = tidy(name)
    if len(name) == 1:
        return name
    joined = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])", "", name.casefold())
    return re.sub(r"(?<=\d)[\s_-]+(?=[^\W_])", " ", joined)


def unify(labels: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """Map each label to its class's spelling: the stream's own, or else the first in alphabetical order."""
    spellings = {class_key(name): name for name in known}
    mapping = {}
    for label in sorted(set(labels)):
        mapping[label] = spellings.setdefault(class_key(label), tidy(label))
        if mapping[label] != tidy(label):
            log.warning("%r is taken as another spelling of the class %r.", label, mapping[label])
    return mapping


def alphabetical(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (re.sub(r"[\s_-]+", " ", name.casefold()), name))


def as_words(name: str) -> str:
    """The name as a text encoder should see it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", re.sub(r"^\d+\.(?=[^\W\d])", "", name)).lower()
    return _RUN_TOGETHER.get(words, words)
