"""The only training loop and embedding pass. Devices, precision and ranks stop here."""

from fscil.engine.core import Engine

__all__ = ["Engine"]
