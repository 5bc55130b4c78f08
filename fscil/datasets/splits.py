"""Cut labelled images into a base session and few-shot sessions.

Every random draw ranks images by a hash of the seed and their content. So it does not depend on file names, containers
or the order in which files are listed.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from fscil.config import Experiment
from fscil.console import log
from fscil.errors import BadInput
from fscil.hashing import random_rank
from fscil.sources.collection import Sample, shuffled

_DEFAULT_SESSIONS = 5


class Cut(NamedTuple):
    """The classes that one session adds, with their training and test images."""

    classes: list[str]
    train: list[Sample]
    test: list[Sample]


def by_class(samples: Iterable[Sample], *parts: str) -> dict[str, list[Sample]]:
    """Group the samples of the given `parts` by label. A label with none gives an empty list."""
    groups = defaultdict(list)
    for sample in samples:
        if sample.part in parts:
            groups[sample.label].append(sample)
    return groups


def sessions_of(classes: Sequence[str], config: Experiment) -> list[list[str]]:
    """Return the classes of each session, the base first.

    Unless the protocol says otherwise, half of the classes form the base and the rest fill up to five sessions.
    """
    protocol, total = config.protocol, len(classes)
    base = protocol.base_classes or max(2, math.ceil(total / 2))
    ways = protocol.ways or max(1, math.ceil((total - base) / (protocol.sessions or _DEFAULT_SESSIONS)))
    needed = base + ways * (1 if protocol.sessions is None else protocol.sessions)
    if total < needed:
        raise BadInput(
            f"Too few classes: the data has {total}, but a base of {base} and {protocol.sessions or 1} session(s) of "
            f"{ways} need {needed}. Add classes, or lower protocol.base_classes or protocol.ways."
        )
    # The first `fixed` classes keep their listed order, and the others are shuffled.
    fixed = {"listed": total, "random-novel": base, "random": 0}[protocol.order]
    shuffled_classes = sorted(classes[fixed:], key=lambda name: random_rank(config.seed_for("order"), name))
    ordered = [*classes[:fixed], *shuffled_classes]
    novel = [ordered[start : start + ways] for start in range(base, total, ways)]
    return [ordered[:base], *novel[: protocol.sessions]]


def cut(
    samples: Sequence[Sample], classes: Sequence[str], config: Experiment, listed: Collection[str] = ()
) -> list[Cut]:
    """Choose each session's classes, training images and test images, the base first.

    Test images are the data's own test part, or else its validation part, or else a fraction of the training images.
    With `protocol.validation`, they are set aside and a fraction of the remaining training images is scored instead.
    Shots are drawn by seed, from the image ids in `listed` if there are any. Raises `BadInput` if images are too few.
    """
    protocol, seed = config.protocol, config.seed_for("split")
    train = by_class(samples, "train")
    held_out = by_class(samples, "test") or by_class(samples, "validation")
    faults = [f"The class {name!r} has test images but no training images." for name in held_out if name not in train]
    trainable = [name for name in classes if name in train]
    cuts = []
    for session, names in enumerate(sessions_of(trainable, config)):
        is_base = session == 0
        cuts.append(Cut(names, [], []))
        for name in names:
            pool = shuffled(train[name], seed)
            if held_out:
                test = shuffled(held_out[name], seed)
            else:
                test, pool = _hold_out(pool, protocol.test_fraction)
            if protocol.validation:
                test, pool = _hold_out(pool, protocol.test_fraction)
            if not test:
                log.warning("The class %r has no test images, so it is learned but not measured.", name)
            if not is_base:
                chosen = [sample for sample in pool if sample.id in listed] if listed else pool
                pool = shuffled(chosen, f"shots {config.seed_for('shot')}")[: protocol.shots]
            fewest_allowed = 1 if is_base or listed else protocol.shots
            if len(pool) < fewest_allowed:
                faults.append(
                    f"Too few shots: the class {name!r} has {len(pool)} training images beside its {len(test)} test "
                    f"images. Add images, or lower protocol.shots ({protocol.shots})."
                )
            cuts[-1].train.extend(pool[: protocol.max_train_images] if is_base else pool)
            cuts[-1].test.extend(test[: protocol.max_test_images])
    if faults:
        raise BadInput.listing(faults)
    return cuts


def _hold_out(pool: list[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Split `pool` into its first `fraction`, which is at least one image, and the rest."""
    count = max(1, round(fraction * len(pool)))
    return pool[:count], pool[count:]
