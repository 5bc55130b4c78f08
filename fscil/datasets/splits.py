"""Cut labelled images into a base session and few-shot sessions.

Draws rank images by a hash of seed and content, so they do not depend on file names, containers or listing order.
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
    classes: list[str]
    train: list[Sample]
    test: list[Sample]


def by_class(samples: Iterable[Sample], *parts: str) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        if sample.part in parts:
            groups[sample.label].append(sample)
    return groups


def sessions_of(classes: Sequence[str], config: Experiment) -> list[list[str]]:
    """The classes of each session, the base first."""
    protocol, total = config.protocol, len(classes)
    base = protocol.base_classes or max(2, math.ceil(total / 2))
    ways = protocol.ways or max(1, math.ceil((total - base) / (protocol.sessions or _DEFAULT_SESSIONS)))
    needed = base + ways * (1 if protocol.sessions is None else protocol.sessions)
    if total < needed:
        raise BadInput(
            f"Too few classes: the data has {total}, but a base of {base} and {protocol.sessions or 1} session(s) of "
            f"{ways} need {needed}. Add classes, or lower protocol.base_classes or protocol.ways."
        )
    fixed = {"listed": total, "random-novel": base, "random": 0}[protocol.order]
    ordered = [*classes[:fixed], *sorted(classes[fixed:], key=lambda name: random_rank(config.seed_for("order"), name))]
    novel = [ordered[start : start + ways] for start in range(base, total, ways)]
    return [ordered[:base], *novel[: protocol.sessions]]


def cut(
    samples: Sequence[Sample], classes: Sequence[str], config: Experiment, listed: Collection[str] = ()
) -> list[Cut]:
    """`listed` holds the ids of the shots, if a standard list names them."""
    protocol, seed = config.protocol, config.seed_for("split")
    train = by_class(samples, "train")
    given = by_class(samples, "test") or by_class(samples, "validation")
    faults = [f"The class {name!r} has test images but no training images." for name in given if name not in train]
    cuts = []
    for session, names in enumerate(sessions_of([name for name in classes if name in train], config)):
        cuts.append(Cut(names, [], []))
        for name in names:
            pool = shuffled(train[name], seed)
            test, pool = (shuffled(given[name], seed), pool) if given else _carve(pool, protocol.test_fraction)
            if protocol.validation:
                test, pool = _carve(pool, protocol.test_fraction)
            if not test:
                log.warning("The class %r has no test images, so it is learned but not measured.", name)
            if session:
                chosen = [sample for sample in pool if sample.id in listed] if listed else pool
                pool = shuffled(chosen, f"shots {config.seed_for('shot')}")[: protocol.shots]
            if len(pool) < (protocol.shots if session and not listed else 1):
                faults.append(
                    f"Too few shots: the class {name!r} has {len(pool)} training images beside its {len(test)} test "
                    f"images. Add images, or lower protocol.shots ({protocol.shots})."
                )
            cuts[-1].train.extend(pool if session else pool[: protocol.max_train_images])
            cuts[-1].test.extend(test[: protocol.max_test_images])
    if faults:
        raise BadInput.listing(faults)
    return cuts


def _carve(pool: list[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    count = max(1, round(fraction * len(pool)))
    return pool[:count], pool[count:]
