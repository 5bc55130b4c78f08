"""The identity of a base session."""

from fscil.catalogue.contents import Catalogue
from fscil.config import Experiment
from fscil.hashing import digest
from fscil.records import Imagery

_RECIPES = "0.3.0"  # the last version to change what a base session learns; stored bases are reused since then


def base_key(config: Experiment, weights: str, imagery: Imagery, catalogue: Catalogue) -> str:
    """Equal for base sessions that would give the same model and metrics. `weights` hashes the pretrained models."""
    images = [[(image.id, image.number) for image in group] for group in (catalogue.training, catalogue.held_out)]
    recipe = config.for_base().model_dump(mode="json")
    return digest(_RECIPES, recipe, weights, imagery.model_dump(), catalogue.names, catalogue.descriptions, images)
