"""What edits cost, how exact they are, and what a version adds to the store."""

import itertools
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import fscil
from benchmarks.harness import Bench, Unavailable
from fscil import switches
from fscil.engine.encoder import Encoder

BRIEF = {"method.schedule.max_steps": 2, "live.max_loss": 100}
ROUNDS = 5


def _batch(bench: Bench, name: str, labelled: dict[str, list[Path]]) -> Path:
    for label, paths in labelled.items():
        (bench.folder / name / label).mkdir(parents=True)
        for path in paths:
            (bench.folder / name / label / f"{path.parent.name}-{path.name}").symlink_to(path.resolve())
    return bench.folder / name


def _classes(folder: Path) -> dict[str, list[Path]]:
    return {path.name: sorted(path.iterdir()) for path in sorted(folder.iterdir())}


def edits(bench: Bench) -> dict[str, Any]:
    """Each edit on 10,000 learned images with `quick`, beside a 5-way 5-shot session, all in one warm process."""
    stream = fscil.create_stream("quick", bench.folder / "store", overrides=BRIEF)
    stream.learn(bench.images(20, 530))
    later = _classes(bench.images(25, 5, 20))
    names = list(later)
    batches = [
        _batch(bench, f"week{n}", {name: later[name] for name in names[5 * n : 5 * n + 5]}) for n in range(ROUNDS)
    ]
    readings: dict[str, list[tuple[float, int]]] = {}

    def timed(name: str, work: Callable[[], object], undo: bool = True) -> None:
        version = stream.status().version
        with mock.patch.object(Encoder, "__call__", autospec=True, side_effect=Encoder.__call__) as encode:
            started = time.perf_counter()
            work()
            took = time.perf_counter() - started
        readings.setdefault(name, []).append((took, sum(len(call.args[1]) for call in encode.call_args_list)))
        if undo:
            stream.rollback(version)

    def one_round(number: int, own: list[str]) -> None:
        stream.submit(batches[number])
        timed("session", stream.learn, undo=False)
        timed("rename", lambda: stream.rename_class(own[0], f"new {own[0]}"))
        timed("merge", lambda: stream.merge_classes(own[0], own[1]))
        timed("remove", lambda: stream.remove_class(own[0]))
        timed("remove_base_class", lambda: stream.remove_class(stream.classes()[0].name))
        timed("withdraw", lambda: stream.withdraw(batches[number].name))
        stream.submit(_batch(bench, f"fix{number}", {own[1]: later[own[0]][:2]}))
        timed("correct", stream.learn)
        timed("set", lambda: stream.set({"live.quiet_seconds": 5}))
        timed("erase", lambda: stream.erase(later[own[2]][0]), undo=False)

    for number in range(ROUNDS):
        one_round(number, names[5 * number : 5 * number + 5])
    medians = {name: statistics.median(took for took, _ in taken) for name, taken in readings.items()}
    return {
        "learned_images": sum(row.images - row.held_out for row in stream.classes()),
        **{
            name: {
                "seconds": took,
                "times_session": took / medians["session"],
                "encoded": max(n for _, n in readings[name]),
            }
            for name, took in medians.items()
        },
    }


def mistakes(bench: Bench) -> dict[str, Any]:
    """Each mistake and its edit with `quick`, against the same base with the right batches, on images of neither."""
    if not bench.options.data:
        raise Unavailable("it needs real images in --data")
    images = _classes(bench.images(17, 100))
    names = list(images)
    base, (a, b, c, d, e, f) = names[:11], names[11:]
    shots = {name: paths[:5] for name, paths in images.items()}
    probes = _batch(bench, "probes", {name: paths[70:] for name, paths in images.items()})
    fscil.create_stream("quick", bench.folder / "base").learn(_batch(bench, "tiles", {n: images[n][:50] for n in base}))

    def right(*classes: str) -> dict[str, list[Path]]:
        return {name: shots[name] for name in classes}

    def answers(name: str, batches: list[dict[str, list[Path]]], mend: Callable[[fscil.Stream], object]) -> list[Any]:
        """Each stream has a cache of its own, so that no feature is shared but the base's."""
        stream = fscil.open_stream(shutil.copytree(bench.folder / "base", bench.folder / name / "store"))
        with switches.environment({"FSCIL_CACHE": str(bench.folder / name / "cache")}):
            stream.set({"live.max_loss": 100})
            for number, batch in enumerate(batches):
                stream.learn(_batch(bench, f"{name}/week{number}", batch))
            mend(stream)
        return list(stream.predict(probes))

    first, last = right(a, b, c), right(d, e)
    cases: dict[str, tuple[list[dict[str, list[Path]]], Callable[[fscil.Stream], object]]] = {
        "misspelt_name": ([right(b, c) | {f"{a}x": shots[a]}, last], lambda s: s.rename_class(f"{a}x", a)),
        "second_name": (
            [right(b, c) | {a: shots[a][:3]}, last | {"other": shots[a][3:]}],
            lambda s: s.merge_classes("other", a),
        ),
        "unwanted_class": ([first | right(f), last], lambda s: s.remove_class(f)),
        "swapped_labels": (
            [right(c) | {a: shots[b], b: shots[a]}, last],
            lambda s: s.learn(_batch(bench, "fix", right(a, b))),
        ),
        "bad_batch": ([first, {base[0]: shots[f], a: images[d][10:15]}, last], lambda s: s.withdraw("week1")),
        "private_image": ([first | {a: [*shots[a], images[f][9]]}, last], lambda s: s.erase(images[f][9])),
    }
    direct, found = answers("direct", [first, last], lambda _: None), {}
    for name, (batches, mend) in cases.items():
        pairs = list(zip(answers(name, batches, mend), direct, strict=True))
        found[name] = {
            "equal_labels_percent": 100 * statistics.fmean(one.label == other.label for one, other in pairs),
            "largest_confidence_difference": max(abs(one.confidence - other.confidence) for one, other in pairs),
        }
    return {"images": len(direct), **found}


def version_size(bench: Bench) -> dict[str, Any]:
    """Megabytes that each of three 5-way 5-shot versions adds to the store, beyond its packs and its inbox copy."""
    found = {}
    for config in ("quick", "default"):
        store = bench.folder / config

        def size(store: Path = store) -> int:
            files = [path for path in store.rglob("*") if path.is_file() and "inbox" not in path.parts]
            return sum(
                path.stat().st_size for path in files if (path.parent.name, path.suffix) != ("blobs", ".parquet")
            )

        stream = fscil.create_stream(config, store, overrides=BRIEF | {"method.schedule.batch_size": 8})
        stream.learn(bench.images(6, 15))
        sizes = [size()]
        for first in (6, 11, 16):
            stream.learn(bench.images(5, 5, first))
            sizes.append(size())
        found[config] = [(after - before) / 1e6 for before, after in itertools.pairwise(sizes)]
    return found
