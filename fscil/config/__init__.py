"""Configs and sweep files as validated, frozen values.

Nothing here imports torch, so a mistyped key is refused without delay. `docs/settings.md` lists every setting.
"""

from fscil.config.experiment import Experiment
from fscil.config.loading import load_experiment, override

__all__ = ["Experiment", "load_experiment", "override"]
