"""Decide when two spellings name one class, and turn a class name into words."""

import re
import unicodedata
from collections.abc import Iterable

from fscil.console import log

# UC Merced writes these class names without spaces.
_RUN_TOGETHER = {
    re.sub(" ", "", words): words
    for words in (
        "baseball diamond", "dense residential", "golf course", "medium residential", "mobile home park",
        "parking lot", "sparse residential", "storage tanks", "tennis court",
    )
}  # fmt: skip


def tidy(name: str) -> str:
    """Give one form to names that look the same.

    macOS stores accents as separate characters, and exported tables add spaces and invisible characters.
    """
    visible = re.sub("[\0\u200b\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def class_key(name: str) -> str:
    """Return a key that all spellings of one class share.

    `Tennis Court`, `tennis_court` and `tenniscourt` have the same key. `A` and `a` do not, nor do `1-2` and `12`.
    """
    name = tidy(name)
    if len(name) == 1:
        return name
    # Separators after a letter are dropped. After a digit they become one space.
    joined = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])", "", name.casefold())
    return re.sub(r"(?<=\d)[\s_-]+(?=[^\W_])", " ", joined)


def unify(labels: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """Map each label to one spelling of its class: the one in `known`, or else the label that sorts first."""
    spellings = {class_key(name): name for name in known}
    mapping = {}
    for label in sorted(set(labels)):
        mapping[label] = spellings.setdefault(class_key(label), tidy(label))
        if mapping[label] != tidy(label):
            log.warning("%r is taken as another spelling of the class %r.", label, mapping[label])
    return mapping


def alphabetical(names: Iterable[str]) -> list[str]:
    """Sort distinct names, ignoring case and treating `_` and `-` as spaces."""
    return sorted(set(names), key=lambda name: (re.sub(r"[\s_-]+", " ", name.casefold()), name))


def as_words(name: str) -> str:
    """Spell a class name for a text encoder: `101.White_Pelican` becomes `white pelican`."""
    unnumbered = re.sub(r"^\d+\.(?=[^\W\d])", "", name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", unnumbered).lower()  # split camelCase and snake_case
    return _RUN_TOGETHER.get(words, words)
