"""Bundled sweeps."""
