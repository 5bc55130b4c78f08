"""An oddly made Parquet file gives the right items, or a message that names the cause."""

import json
from contextlib import ExitStack, suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fscil.errors import BadInput
from fscil.sources.source import Source

IMAGES = [{"bytes": b"one", "path": "a.png"}, {"bytes": b"two", "path": "b.png"}]
NOT_UTF8 = pa.array([b"\xff", b"\xfe"]).view(pa.string())
FAR_FUTURE = pa.array([2**62, 2**62], pa.timestamp("us"))


def features(label):
    return json.dumps({"info": {"features": {"label": label}}})


NAMES = features({"names": ["red", "blue"]})
BROKEN = {
    "not JSON": "{",
    "empty": "",
    "not UTF-8": b'{"\xff": 1}',
    "too deep": "[" * 100_000,
    "a list": "[]",
    "info is text": '{"info": "x"}',
    "features is a list": '{"info": {"features": [1]}}',
    "label is a list": features([{"names": ["red", "blue"]}]),
    "names is text": features({"names": "ab"}),
    "names is a number": features({"names": 2}),
    "names is a mapping": features({"names": {"0": "red", "1": "blue"}}),
    "a name is a number": features({"names": ["red", 7]}),
    "a name is a list": features({"names": ["red", ["blue"]]}),
    "a name is half a character": features({"names": ["red", "\ud800"]}),
}


def table(metadata=NAMES, **columns):
    return pa.table({"image": IMAGES, "label": [0, 1], **columns}, metadata={"huggingface": metadata})


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "b.parquet"

    def read(contents, labelled=True):
        pq.write_table(contents, path)
        with ExitStack() as stack:
            source = Source(str(path), stack)
            items = list(source.labelled() if labelled else source.unlabelled())
        if source.faults:
            raise BadInput.listing(source.faults)
        return items

    return read


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_metadata_is_named_if_the_labels_depend_on_it(read, fault):
    with pytest.raises(BadInput, match=r"b\.parquet.*huggingface metadata"):
        read(table(BROKEN[fault]))


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_metadata_is_ignored_if_nothing_depends_on_it(read, fault):
    assert [item.label for item in read(table(BROKEN[fault], label=["red", "blue"]))] == ["red", "blue"]
    assert [item.read() for item in read(table(BROKEN[fault]), labelled=False)] == [b"one", b"two"]


@pytest.mark.parametrize("metadata", ["{}", "null", '{"info": {"features": null}}', features({"dtype": "int64"})])
def test_without_class_names_the_numbers_are_the_labels(read, metadata):
    assert [item.label for item in read(table(metadata))] == ["0", "1"]


@pytest.mark.parametrize(
    "columns",
    [
        {"label": [0.0, 1.0]},
        {"label": [b"red", b"blue"]},
        {"label": pa.array(["red", "blue"]).dictionary_encode()},
        {"image": [{**image, "path": image["path"].encode()} for image in IMAGES]},
        {"description": [float("nan"), None]},
        {"unused": NOT_UTF8},
        {"unused": FAR_FUTURE},
    ],
)
def test_odd_but_clear_columns_give_the_plain_result(read, columns):
    found = [(item.path, item.label, item.description) for item in read(table(**columns))]
    assert found == [("a.png", "red", ""), ("b.png", "blue", "")]


def test_a_split_stored_as_bytes_is_respected(read):
    assert [item.part for item in read(table(split=[b"train", b"test"]))] == ["train", "test"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (table(description=[1, 2]), "row 0: the description is not text"),
        (table(description=[["a"], ["b"]]), "row 0: the description is not text"),
        (table(description=[b"\xff", b"a"]), "row 0: the description is not UTF-8"),
        (table(image=[{"bytes": b"x", "path": 7}] * 2), "row 0: the image's path is not text"),
        (table(image=["a.png", "b.png"]), "row 0: the image's bytes are not in the file"),
        (table(label=[[0], [0, 1]]), "row 0: the label is not one name or number"),
        (table(label=[{"id": 0}, {"id": 1}]), "row 0: the label is not one name or number"),
        (table(label=[0, -1]), "row 1: b.png has no label"),
        (table(label=[0, float("nan")]), "row 1: b.png has no label"),
        (table(label=[0, 2]), "row 1: the label 2 is not among the 2 classes"),
        (table(label=[0, 0.5]), "row 1: the label 0.5 is not among the 2 classes"),
        (table(label=NOT_UTF8), "not a readable Parquet file.*utf-8"),
        (table(description=FAR_FUTURE), "not a readable Parquet file"),
        (table().append_column("label", [[1, 0]]), "several columns named label"),
    ],
)
def test_unusable_cells_are_named(read, contents, message):
    with pytest.raises(BadInput, match=message):
        read(contents)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(JSON, st.integers(0, 4))
def test_any_json_at_any_depth_gives_text_labels_or_bad_input(read, value, depth):
    for key in reversed(("info", "features", "label", "names")[:depth]):
        value = {key: value}
    with suppress(BadInput):
        assert all(isinstance(item.label, str) for item in read(table(json.dumps(value))))
