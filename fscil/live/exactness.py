"""Say when an edit cannot give the model of a stream that always had the right labels."""

from fscil.catalogue.contents import Catalogue, read_catalogue
from fscil.records import Commit
from fscil.store.blobs import Blobs


def inexactness(blobs: Blobs, parent: Commit, draft: Commit) -> str | None:
    """Only the base session cannot be undone, and only if it trained the encoder."""
    before, after = read_catalogue(blobs, parent), read_catalogue(blobs, draft)
    if not any(image.trained for image in before.base.values()):
        return None
    if changed := [id_ for id_ in before.base if _number(before, id_) != _number(after, id_)]:
        trained = sum(map(before.is_trained_on, changed))
        return (
            f"This is not exact: it changes {len(changed)} of the base batch's images, and {trained} of those trained "
            "the encoder. The classifier is fitted anew, but the encoder keeps the weights that the base batch gave it."
        )
    base_classes = {_number(before, id_) for id_ in before.base}
    if parent.learned().text_width and any(_text(before, number) != _text(after, number) for number in base_classes):
        return (
            "This is not exact: the encoder was trained with this base class's earlier name and description. The "
            "classifier now reads the new ones, but the encoder keeps its weights."
        )
    return None


def _number(catalogue: Catalogue, id_: str) -> int:
    """The image's class, or 0 if it has none."""
    return image.number if (image := catalogue.images.get(id_)) else 0


def _text(catalogue: Catalogue, number: int) -> tuple[str | None, str | None]:
    return catalogue.names.get(number), catalogue.descriptions.get(number)
