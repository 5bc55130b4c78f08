"""Few-shot class-incremental learning. `docs/predicting.md` shows the API."""

from typing import TYPE_CHECKING, Any

from fscil.errors import BadInput, FscilError, Outage
from fscil.version import VERSION as __version__

if TYPE_CHECKING:
    from fscil.api import (
        ClassSummary,
        Edited,
        Erased,
        Outcome,
        Prediction,
        Pruning,
        Status,
        Stream,
        create_stream,
        open_stream,
    )

__all__ = [
    "BadInput",
    "ClassSummary",
    "Edited",
    "Erased",
    "FscilError",
    "Outage",
    "Outcome",
    "Prediction",
    "Pruning",
    "Status",
    "Stream",
    "__version__",
    "create_stream",
    "open_stream",
]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `fscil --help` does not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module 'fscil' has no attribute {name!r}")
    from fscil import api

    return getattr(api, name)
