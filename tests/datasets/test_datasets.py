"""Splits, and the published layouts on tiny generated copies."""

import functools
import hashlib
import http.server
import os
import pickle
import random
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fscil.catalogue.packs import read_labels
from fscil.config import load_experiment
from fscil.config.loading import bundled
from fscil.datasets import dataset as datasets
from fscil.datasets import downloads
from fscil.datasets.splits import cut
from fscil.hashing import content_id
from fscil.sources.collection import Sample
from fscil.store.blobs import Blobs
from tests.sources.test_sources import tarred, under, zipped
from tests.support.commands import fscil, refusal, sets
from tests.support.images import TINY, encoded, files, pixels, write
from tests.support.streams import log_of

NAMES = ["white", "red", "green", "blue"]  # the published order is not alphabetical
ROWS = [(index, name, number) for index, name in enumerate(NAMES) for number in range(8)]  # 6 train, 2 test
SMALL = {"protocol.base_classes": 2, "protocol.ways": 2, "protocol.shots": 2, "engine.precision": "fp32"}


@given(st.integers(3, 30), st.integers(1, 4), st.integers(0, 99), st.booleans())
def test_a_split_is_disjoint_and_ignores_listing_order(classes, shots, seed, validation):
    names = [f"c{index:02}" for index in range(classes)]
    samples = [Sample(f"{name}-{n}", name, "train", "", 0, 0) for name in names for n in range(10)]
    changes = {"seed": seed, "protocol.shots": shots, "protocol.order": "random"}
    cuts = cut(samples, names, load_experiment(TINY, changes | {"protocol.validation": validation}))
    ids = [sample.id for _, train, test in cuts for sample in (*train, *test)]
    assert len(ids) == len(set(ids)) and len(cuts) <= 6
    assert sorted(name for found in cuts for name in found.classes) == names
    assert all(len(found.train) == shots * len(found.classes) for found in cuts[1:])
    random.Random(seed).shuffle(samples)
    plain = cut(samples, names, load_experiment(TINY, changes))
    assert not {sample.id for found in plain for sample in found.test} & set(ids) if validation else plain == cuts


def lines(rows):
    return "".join(f"{row}\n" for row in rows).encode()


def jpeg(name, number):
    return encoded(pixels(name, number), "JPEG")


def cifar():
    def part(rows):
        data = np.stack([pixels(name, number).transpose(2, 0, 1).ravel() for _, name, number in rows])
        return pickle.dumps({"data": data, "fine_labels": [index for index, *_ in rows]}, 4)

    parts = {"train": part([row for row in ROWS if row[2] < 6]), "test": part([row for row in ROWS if row[2] >= 6])}
    return under("cifar-100-python/", {**parts, "meta": pickle.dumps({"fine_label_names": NAMES})}), [12, 13, 18, 19]


def cub():
    listings = {
        "images.txt": lines(f"{n} {name}/{name}{number}.jpg" for n, (_, name, number) in enumerate(ROWS)),
        "image_class_labels.txt": lines(f"{n} {index + 1}" for n, (index, *_) in enumerate(ROWS)),
        "train_test_split.txt": lines(f"{n} {int(number < 6)}" for n, (*_, number) in enumerate(ROWS)),
        "classes.txt": lines(f"{index + 1} {name}" for index, name in enumerate(NAMES)),
    }
    images = {f"images/{name}/{name}{number}.jpg": jpeg(name, number) for _, name, number in ROWS}
    return under("CUB_200_2011/", listings | images), [
        f"CUB_200_2011/images/{c}/{c}{n}.jpg" for c in NAMES[2:] for n in (0, 1)
    ]


def mini_imagenet():
    listings = {
        f"split/{part}.csv": lines(
            ["filename,label", *(f"{name}{n}.jpg,{name}" for _, name, n in ROWS if (n < 6) == (part == "train"))]
        )
        for part in ("train", "test")
    }
    images = {f"images/{name}{number}.jpg": jpeg(name, number) for _, name, number in ROWS}
    return under("miniimagenet/", listings | images), [
        f"MINI-ImageNet/train/{c}/{c}{n}.jpg" for c in NAMES[2:] for n in (0, 1)
    ]


def aircraft():
    listings = {
        f"images_variant_{part}.txt": lines(
            f"{name}{n} {name}" for _, name, n in ROWS if (n < 6) == (part == "trainval")
        )
        for part in ("trainval", "test")
    }
    images = {f"images/{name}{number}.jpg": jpeg(name, number) for _, name, number in ROWS}
    return under("fgvc-aircraft-2013b/data/", listings | images | {"variants.txt": lines(NAMES)}), None


SDC = {"sdc-cifar100": cifar, "sdc-cub200": cub, "sdc-mini-imagenet": mini_imagenet, "sdc-aircraft": aircraft}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("config", SDC)
def test_a_published_layout_runs_with_its_order_test_set_and_shots(store, tmp_path, monkeypatch, config, packed):
    contents, shots = SDC[config]()
    data = write(tmp_path / "data", {"set.tgz": tarred(contents)} if packed else contents)
    changes = {**SMALL, "backbone.size": 32, "backbone.pretrained": False, "method.projector.width": 16}
    changes |= {"method.schedule.epochs": 1, "method.incremental.schedule.epochs": 1}
    if shots:
        monkeypatch.setitem(datasets._STANDARD, config.removeprefix("sdc-"), (2, 2, 2))
        changes["protocol.shot_lists"] = str(write(tmp_path / "lists", {"session_2.txt": lines(shots)}))
    result = fscil("run", config, "--data", data / "set.tgz" if packed else data, "--local", *sets(changes))
    head = log_of(store, result["stream"]).head()
    assert head.model.classes == tuple(NAMES) and result["split"]["standard"] == bool(shots)
    packs = (read_labels(Blobs(log_of(store).store), pack) for pack in head.packs)
    train, test = ({id_ for id_, _ in rows} for rows in packs)
    save = (lambda c, n: encoded(pixels(c, n), "BMP")) if config == "sdc-cifar100" else jpeg
    assert test == {content_id(save(c, n)) for c in NAMES[2:] for n in (6, 7)}
    assert not shots or train == {content_id(save(c, n)) for c in NAMES[2:] for n in (0, 1)}


def test_a_pickle_cannot_run_code(store, tmp_path):
    data = write(tmp_path / "data", {"meta": pickle.dumps(os.getcwd)})
    assert "not CIFAR-100" in refusal("run", "sdc-cifar100", "--data", data, "--local")


@pytest.mark.parametrize("config", [name for name in bundled() if name not in SDC])
def test_every_other_bundled_config_runs(store, tmp_path, config):
    data = write(tmp_path, {"set.zip": zipped(under("UCMerced_LandUse/Images/", files(NAMES, 8)))}) / "set.zip"
    tiny = {"name": "test_vit", "size": 32, "pretrained": False}
    changes = {**SMALL, **{f"backbone.{key}": value for key, value in tiny.items()}}
    if config != "quick-frozen":
        changes |= {"method.semantics.enabled": False, "method.schedule.max_steps": 2}
    if config == "default":
        changes |= {f"method.companion.{key}": value for key, value in tiny.items()}
    result = fscil("run", config, "--data", data, "--local", *sets(changes))
    assert [session["classes"] for session in result["sessions"]] == [2, 4]


def test_a_download_is_checked_and_fetched_once(store, tmp_path, monkeypatch):
    archive = zipped(files(NAMES, 8))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=write(tmp_path, {"set.zip": archive}))
    command = ("run", TINY, "--local", *sets({**SMALL, "protocol.dataset": "ucm"}))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        monkeypatch.setitem(downloads.DOWNLOADS, "ucm", downloads.Download(url, "md5", "0" * 32))
        assert "wrong checksum" in refusal(*command)
        monkeypatch.setitem(
            downloads.DOWNLOADS, "ucm", downloads.Download(url, "md5", hashlib.md5(archive).hexdigest())
        )
        first = fscil(*command)
        assert fscil(*command, "--data", url) == first
        server.shutdown()
    assert fscil(*command) == first
