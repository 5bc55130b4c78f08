"""The ids of the images that were erased from a store, and may not enter any of its streams again."""

from collections.abc import Iterable

from fscil.store.objects import Store


def erased_ids(store: Store) -> set[str]:
    return set(store.names("erased"))


def bar(store: Store, ids: Iterable[str]) -> None:
    """Each id is the name of an empty file, so that one listing reads them all and writers need no lock."""
    for id_ in ids:
        store.write(f"erased/{id_}", b"")
