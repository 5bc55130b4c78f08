"""The ids and labels of every image that a stream has taken, so that an image sent twice counts once."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from fscil.catalogue.tables import Images
from fscil.store.blobs import Blobs


def extend_seen(blobs: Blobs, seen: tuple[str, ...], added: Sequence[Images]) -> tuple[str, ...]:
    """At most two blobs: the base's, which is large and never written again, and one for all later images."""
    tables = [pq.ParquetFile(blobs.fetch(blob)).read() for blob in seen[1:]]
    tables += [pa.table({"id": images.ids, "label": images.labels}) for images in added]
    return (*seen[:1], blobs.put(".parquet", partial(pq.write_table, pa.concat_tables(tables))))


def read_seen(blobs: Blobs, seen: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for blob in seen:
        table = pq.ParquetFile(blobs.fetch(blob)).read()
        labels.update(zip(table["id"].to_pylist(), table["label"].to_pylist(), strict=True))
    return labels
