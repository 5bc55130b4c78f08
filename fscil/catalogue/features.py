"""The feature vectors of stored images, in the store: one file for each encoder and pack.

They spare every machine from encoding an image again. No commit names the files, since they can be rebuilt.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from fscil.store.objects import Store


def read_features(store: Store, encoder: str, pack: str) -> dict[str, bytes]:
    """Float32 vectors by image id. A file that is missing or damaged has none."""
    data = store.read(f"features/{encoder}/{pack}")
    try:
        table = pq.ParquetFile(pa.BufferReader(data or b""), page_checksum_verification=True).read()
        return dict(zip(table["id"].to_pylist(), table["vector"].to_pylist(), strict=True))
    except (pa.ArrowException, OSError, KeyError, ValueError):
        return {}


def add_features(store: Store, encoder: str, pack: str, vectors: Mapping[str, bytes]) -> None:
    """Of two writers at once, one may lose its vectors. They are then computed again when they are needed."""
    known = read_features(store, encoder, pack)
    if vectors.keys() - known.keys():
        known = {**vectors, **known}
        file = pa.BufferOutputStream()
        table = pa.table({"id": list(known), "vector": list(known.values())})
        pq.write_table(
            table, file, compression="none", use_dictionary=False, write_statistics=False, write_page_checksum=True
        )
        store.write(f"features/{encoder}/{pack}", file.getvalue().to_pybytes())
