"""Every form of a batch gives the clean folder's result, or a message that names the cause."""

import io
import json
import tarfile
import tempfile
import unicodedata
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fscil.errors import BadInput
from fscil.hashing import content_id
from fscil.sources import limits
from fscil.sources.collection import Collection, without_repeats
from fscil.sources.names import as_words, class_key
from fscil.sources.source import Source
from fscil.store.objects import Store
from tests.support.images import files, write

CLEAN = files(["red", "森林", "train"], 2)
LITTER = {
    ".DS_Store": b"x", "red/Thumbs.db": b"x", "__MACOSX/red/._0.png": b"x", "red/.ipynb_checkpoints/0.png": b"x",
    "README.md": b"x", "red/0.png.aux.xml": b"x", "red/0.pgw": b"x", "red/._1.png": b"x",
}  # fmt: skip


def read(url, confined=False):
    with ExitStack() as stack:
        source = Source(str(url), stack, confined)
        collection = Collection(source, source.labelled(), stack)
        if collection.faults:
            raise BadInput.listing(collection.faults)
        return sorted((sample.label, sample.id, sample.part) for sample in without_repeats(collection.samples))


def expected(contents=CLEAN, part="train"):
    return sorted((path.split("/")[0], content_id(data), part) for path, data in contents.items())


def under(prefix, contents=CLEAN):
    return {prefix + path: data for path, data in contents.items()}


def zipped(contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in contents.items():
            archive.writestr(path, data)
    return file.getvalue()


def tarred(contents, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for path, data in contents.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def hub_parquet(contents):
    names = sorted({path.split("/")[0] for path in contents}, reverse=True)
    rows = [
        {"image": {"bytes": data, "path": None}, "label": names.index(path.split("/")[0])}
        for path, data in contents.items()
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}})}
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), file)
    return file.getvalue()


def listed(contents, head="path,label\n", line="{path},{label}\n"):
    """The images under neutral names, and a CSV."""
    rows = [line.format(path=f"images/{n}.png", label=path.split("/")[0]) for n, path in enumerate(contents)]
    return {f"images/{n}.png": data for n, data in enumerate(contents.values())} | {
        "l.csv": (head + "".join(rows)).encode()
    }


FORMS = {
    "folder": lambda contents: (contents | LITTER, ""),
    "wrapped": lambda contents: (under("set/Images/", contents), ""),
    "train": lambda contents: (under("set/Train/", contents), ""),
    "capitals": lambda contents: ({path.replace(".png", ".PNG"): data for path, data in contents.items()}, ""),
    "decomposed": lambda contents: ({unicodedata.normalize("NFD", path): data for path, data in contents.items()}, ""),
    "zip": lambda contents: ({"b.ZIP": zipped(under("b/", contents) | LITTER)}, "b.ZIP"),
    "windows zip": lambda contents: (
        {"b.zip": zipped({p.replace("/", "\\"): d for p, d in contents.items()})},
        "b.zip",
    ),
    "zip in a folder": lambda contents: ({"b.zip": zipped(contents)}, ""),
    "tar": lambda contents: ({"b.tar": tarred(under("./", contents), "w")}, "b.tar"),
    "tar.gz": lambda contents: ({"b.tar.gz": tarred(contents)}, "b.tar.gz"),
    "parquet": lambda contents: ({"b.parquet": hub_parquet(contents)}, "b.parquet"),
    "csv": lambda contents: (listed(contents), "l.csv"),
    "csv in a folder": lambda contents: (listed(contents), ""),
    "csv in a zip": lambda contents: ({"b.zip": zipped(under("b/", listed(contents)))}, "b.zip"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(any_store, form):
    contents, name = FORMS[form](CLEAN)
    for path, data in contents.items():
        Store(any_store).write(f"[b]/{path}", data)
    assert read(f"{any_store}/[b]/{name}".rstrip("/")) == expected()


@given(
    st.lists(st.text("abcéßжあ木ع0189", min_size=2, max_size=6), min_size=1, max_size=4, unique_by=class_key),
    st.sampled_from(sorted(FORMS)),
)
def test_any_names_in_any_form(names, form):
    clean = files(names, 2)
    contents, name = FORMS[form](clean)
    with tempfile.TemporaryDirectory() as folder:
        assert read(write(Path(folder), contents) / name) == expected(clean)


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("\ufeffpath,label\r\n", "{path},{label}\r\n"),
        ("sep=;\nPath;Label\n", "{path};{label}\n;\n"),
        ("Tiles, week 12\n\nLABEL\tFile Name\n", "{label}\t{path}\n\n"),
        ('"path", "label",,\n', '"./{path}", "{label} ",,\n'),
        ("path,label\n", "{path},{label}\0\u200b\n"),
        (",path,label\r", "7,{path},{label}\r"),
    ],
)
@pytest.mark.parametrize("name", ["l.csv", ""])
def test_csv_as_spreadsheets_save_it(tmp_path, head, line, name):
    contents = listed(CLEAN, head, line)
    contents["l.csv"] = contents["l.csv"].replace(b"images/", b"images\\")
    assert read(write(tmp_path, contents) / name) == expected()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN | {"loose.png": b"x"}, "loose.png lies beside the class folders"),
        (CLEAN | {"blue/2021/a.png": b"x"}, "blue/2021/ is nested"),
        (CLEAN | {"red/2021/a.png": b"x"}, "red/0.png lies beside"),
        ({"a/train/0.png": b"x", "a/test/1.png": b"y"}, "Use train/CLASS/"),
        (CLEAN | {"red/9.png": b""}, "red/9.png is empty"),
        ({"README": b"x"}, "holds no labelled images"),
        (listed(CLEAN, "a,b\n"), "no header row"),
        (listed(CLEAN, line="{path},\n"), "row 2: 'images/0.png' has no label"),
        (listed(CLEAN, line="{path},red, dark\n"), "more cells than the header"),
        (listed(CLEAN, line="../{path},red\n"), "points outside the batch"),
        (listed(CLEAN, line="/{path},red\n"), "points outside the batch"),
        (listed(CLEAN, line="x{path},red\n"), "is not an image in the batch"),
        (listed(CLEAN) | {"l.csv": "path,label\na,é".encode("cp1252")}, "not UTF-8"),
        ({"b.zip": zipped(under("../"))}, "points outside the archive"),
        ({"b.tar": tarred(under("/"), "w")}, "points outside the archive"),
        ({"b.zip": zipped(CLEAN)[:-40]}, "damaged or incomplete"),
        ({"b.tgz": tarred(CLEAN)[:-2000]}, "damaged or incomplete"),
        ({"b.tar": tarred(CLEAN, "w")[: 3 * (512 + 3072)]}, "damaged or incomplete"),
        ({"b.parquet": b"not parquet"}, "not a readable Parquet"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, contents, message):
    with pytest.raises(BadInput, match=message):
        read(write(tmp_path, contents))


def test_test_folders_are_held_out(tmp_path):
    held = files(["red"], 2, start=10)
    assert read(write(tmp_path, CLEAN | under("test/", held))) == sorted(expected() + expected(held, "test"))


def test_links_are_followed_except_in_an_inbox(tmp_path):
    write(tmp_path / "elsewhere", CLEAN)
    (tmp_path / "batch").mkdir()
    (tmp_path / "batch/red").symlink_to(tmp_path / "elsewhere/red")
    assert read(tmp_path / "batch") == expected(files(["red"], 2))
    with pytest.raises(BadInput, match="is a link"):
        read(tmp_path / "batch", confined=True)


@pytest.mark.parametrize(("name", "pack"), [("b.zip", zipped), ("b.tgz", tarred)])
def test_limits_on_archives(tmp_path, monkeypatch, name, pack):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(BadInput, match="200 times its size"):
        read(write(tmp_path, {name: pack({"a/0.png": bytes(5_000_000)})}) / name)
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    with pytest.raises(BadInput, match="limit of 3 files"):
        read(write(tmp_path, {name: pack(CLEAN)}) / name)


def test_spellings_of_one_class_are_joined_aloud(tmp_path, caplog):
    contents = files({"Tennis Court": "red", "tennis_court": "green", "A": "blue", "1-2": "cyan", "12": "white"}, 1)
    assert {label for label, *_ in read(write(tmp_path, contents))} == {"Tennis Court", "A", "1-2", "12"}
    assert "'tennis_court' is taken as another spelling" in caplog.text
    assert class_key("A") != class_key("a") and class_key("C++") != class_key("C") and class_key("-1") != class_key("1")


def test_conflicting_copies_are_not_trained_on(tmp_path, caplog):
    one, two, three = files(["red"], 3).values()
    contents = {"a/1.png": one, "b/1.png": one, "a/2.png": two, "test/a/2.png": two, "a/3.png": three, "a/4.png": three}
    assert set(read(write(tmp_path, contents))) == {("a", content_id(two), "test"), ("a", content_id(three), "train")}
    assert "several labels" in caplog.text and "both training and test" in caplog.text


def test_names_are_spelt_as_words():
    names = ["denseresidential", "sea_ice", "footballField", "101.White_Pelican"]
    assert list(map(as_words, names)) == ["dense residential", "sea ice", "football field", "white pelican"]
