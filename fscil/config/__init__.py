"""Experiments and sweeps as validated, frozen values. Nothing here imports torch, so a typo is refused at once."""

from fscil.config.experiment import Experiment
from fscil.config.loading import load_experiment, override

__all__ = ["Experiment", "load_experiment", "override"]
