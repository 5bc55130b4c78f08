"""After any batches, edits and rollbacks, a stream answers like one that was built from the final labels."""

import copy
import itertools
import random
import shutil

import numpy as np
import pytest

import fscil as api
from fscil.live import history
from tests.support.images import encoded, write
from tests.support.streams import answers, assert_same_answers, log_of

BASE = ("red", "green", "blue")
LATER = ("yellow", "cyan", "purple", "white", "black", "bright", "image")  # all in the debug text encoder's vocabulary
STEPS = 9


def picture(look, number):
    """Classes that overlap, so that confidences are far from 0 and 1 and show any difference."""
    centre = 128 + np.random.default_rng(look).normal(0, 14, 3)
    rng = np.random.default_rng([look, number])
    return encoded((centre + rng.normal(0, 7, 3) + rng.normal(0, 10, (32, 32, 3))).clip(0, 255).astype(np.uint8))


def folder_of(place, labels):
    return write(
        place, {f"{label}/{look}-{number}.png": picture(look, number) for (look, number), label in labels.items()}
    )


class Truth:
    """What the stream should hold, kept the plain way: an edit rewrites the batches as if they had come so."""

    def __init__(self):
        self.batches = {"base": {(look, number): name for look, name in enumerate(BASE) for number in range(14)}}

    def labels(self):
        latest = {image: label for batch in self.batches.values() for image, label in batch.items()}
        return {image: label for image, label in latest.items() if label}

    def relabel(self, old, new):
        for batch in self.batches.values():
            batch.update({image: new for image, label in batch.items() if label == old})

    def final_batches(self):
        labels = self.labels()
        found = ({image: labels.pop(image) for image in batch if image in labels} for batch in self.batches.values())
        return [batch for batch in found if batch]


def new_stream(config, place):
    history.create(log_of(place), config.model_copy(update={"live": config.live.model_copy(update={"max_loss": 100})}))
    return api.open_stream(place)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_with_the_answers_of_its_final_labels(config, seed, tmp_path):
    rng, truth, numbers = random.Random(f"{config.method.name} {seed}"), Truth(), itertools.count(100)
    is_frozen = config.method.name in ("prototype", "ridge")  # else the base trained the encoder, and must stay
    stream = new_stream(config, tmp_path / "edited")
    stream.learn(folder_of(tmp_path / "base", truth.labels()))
    shutil.copytree(tmp_path / "edited", tmp_path / "based")
    restorable, retired, done = {1: copy.deepcopy(truth)}, set(), []

    def send(labels):
        name = f"batch{next(numbers)}"
        stream.learn(folder_of(tmp_path / name, labels))
        truth.batches[name] = labels

    while len(done) < STEPS:
        labels = truth.labels()
        classes = sorted(set(labels.values()))
        editable = [name for name in classes if is_frozen or name not in BASE]
        movable = sorted(image for image in labels if is_frozen or image not in truth.batches["base"])
        in_use = {label for batch in truth.batches.values() for label in batch.values()}
        unused = [name for name in LATER if name not in in_use | retired]
        later = list(truth.batches)[1:]
        step = rng.choice(
            ["batch"] * 3 + ["correct", "rename", "merge", "remove", "withdraw", "rollback", "erase", "prune"]
        )
        if step == "batch":
            names = rng.sample(classes + unused[:3], 2)
            send({(rng.randrange(8), next(numbers)): name for name in names for _ in range(rng.randint(1, 6))})
        elif step == "correct" and movable:
            send({image: rng.choice(classes) for image in rng.sample(movable, min(4, len(movable)))})
        elif step == "rename" and editable and unused:
            old = rng.choice(editable)
            stream.rename_class(old, unused[0])
            truth.relabel(old, unused[0])
            retired.add(old)
        elif step == "merge" and editable and len(classes) > 3:
            source = rng.choice(editable)
            into = rng.choice([name for name in classes if name != source])
            stream.merge_classes(source, into)
            truth.relabel(source, into)
            retired.add(source)
        elif step == "remove" and (removable := [name for name in editable if name in LATER]) and len(classes) > 3:
            stream.remove_class(name := rng.choice(removable))
            truth.relabel(name, None)
        elif step == "withdraw" and later:
            stream.withdraw(name := rng.choice(later))
            del truth.batches[name]
        elif step == "rollback" and len(restorable) > 1:
            stream.rollback(version := rng.choice(sorted(restorable)))
            truth = copy.deepcopy(restorable[version])
        elif step == "erase" and movable:
            image = rng.choice(movable)
            pruned = stream.erase(folder_of(tmp_path / f"erased{next(numbers)}", {image: "any"})).pruned["default"]
            restorable = {version: state for version, state in restorable.items() if version not in pruned}
            for batch in truth.batches.values():
                batch.pop(image, None)
        elif step == "prune" and len(restorable) > 2:
            pruned = stream.prune(2).pruned
            restorable = {version: state for version, state in restorable.items() if version not in pruned}
        else:
            continue
        done.append(step)
        restorable[stream.status().version] = copy.deepcopy(truth)

    base, *later = truth.final_batches()
    if is_frozen:
        direct = new_stream(config, tmp_path / "direct")
        direct.learn(folder_of(tmp_path / "final-base", base))
    else:
        direct = api.open_stream(tmp_path / "based")
    for number, batch in enumerate(later):
        direct.learn(folder_of(tmp_path / f"final-{number}", batch))
    probes = folder_of(tmp_path / "probes", {(look, number): "any" for look in range(8) for number in (50, 51, 52)})
    print(done)
    assert_same_answers(answers(stream, probes), answers(direct, probes), tolerance=0.005)
    assert {row.name: row.images for row in stream.classes()} == {row.name: row.images for row in direct.classes()}
    assert stream.status().metrics.per_class == direct.status().metrics.per_class


@pytest.mark.parametrize("config", ["prototype", "dem_sdc", "dem_sdc with a companion"], indirect=True)
def test_the_order_and_grouping_of_batches_do_not_matter(config, tmp_path):
    later = {(look, number): name for look, name in enumerate(LATER, 3) for number in range(3 * look - 7)}
    streams = [new_stream(config, tmp_path / "one")]
    streams[0].learn(folder_of(tmp_path / "base", Truth().labels()))
    streams.append(api.open_stream(shutil.copytree(tmp_path / "one", tmp_path / "other")))
    streams[0].learn(folder_of(tmp_path / "all", later))
    shuffled = random.Random(0).sample(sorted(later), len(later))
    for part in range(4):
        streams[1].learn(folder_of(tmp_path / f"part{part}", {image: later[image] for image in shuffled[part::4]}))
    assert_same_answers(*(answers(stream, tmp_path / "all") for stream in streams), tolerance=0.005)


def test_an_edit_to_the_base_works_and_says_if_the_encoder_keeps_its_trace(config, tmp_path):
    stream, labels = new_stream(config, tmp_path / "store"), Truth().labels()
    labels |= {(3, number): "white" for number in range(14)}
    stream.learn(folder_of(tmp_path / "base", labels))
    stream.learn(folder_of(tmp_path / "later", {(4, number): "cyan" for number in range(5)}))
    stream.prune(1)
    is_frozen = config.method.name in ("prototype", "ridge")
    (corrected,) = stream.learn(folder_of(tmp_path / "fix", {(0, number): "black" for number in range(7)}))
    for done in (corrected, stream.merge_classes("green", "blue"), stream.remove_class("white")):
        assert done.exact == is_frozen and any("trained the encoder" in text for text in done.notices) != is_frozen
    assert stream.rename_class("cyan", "purple").exact
    assert {row.name: row.images for row in stream.classes()} == {"red": 7, "black": 7, "blue": 28, "purple": 5}
    assert set(answers(stream, tmp_path / "later")[0]) == {"red", "black", "blue", "purple"}
