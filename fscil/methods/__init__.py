"""One file per method."""

from fscil.methods.base import Method, TrainingBatch
from fscil.methods.dem_sdc import DemSdc
from fscil.methods.dem_vit import DemVit
from fscil.methods.linear import Prototype, Ridge
from fscil.methods.sdc import Sdc

METHODS: dict[str, type[Method]] = {
    "prototype": Prototype,
    "ridge": Ridge,
    "dem_vit": DemVit,
    "sdc": Sdc,
    "dem_sdc": DemSdc,
}

__all__ = ["METHODS", "Method", "TrainingBatch"]
