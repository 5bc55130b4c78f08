"""Draw the points of a search from Ray Tune's distributions. No cluster is needed."""

import os

import numpy as np

from fscil import switches
from fscil.config.sweep import Changes, Sweep
from fscil.errors import FscilError


def samples_of(sweep: Sweep) -> tuple[Changes, ...]:
    """The points of the sweep's search, each as changes to the config. Without a search, one point with no changes.

    The same seed gives the same points, and asking for more only appends points. So a search resumes like any sweep.
    """
    if (search := sweep.file.search) is None:
        return ({},)
    # Ray reads these variables when it is first imported, which may be here.
    with switches.environment({} if os.environ.get("RAY_ADDRESS") else switches.RAY):
        from ray import tune

    generator = np.random.default_rng(search.seed)
    samples: list[Changes] = [{} for _ in range(search.samples)]
    for sample in samples:
        for key, described in search.space.items():
            ((kind, bounds),) = described.items()
            try:
                domain = tune.choice(bounds) if kind == "choice" else getattr(tune, kind)(*map(float, bounds))
                value = domain.sample(random_state=generator)
            except (TypeError, ValueError, AssertionError, IndexError) as error:
                raise FscilError(f"search.space.{key}: {kind} cannot be drawn from {bounds} ({error}).") from error
            if kind.endswith("uniform"):
                value = float(f"{value:.4g}")  # four significant digits keep the variant's name readable
            elif kind == "randint":
                value = int(value)
            sample[key] = value
    return tuple(samples)
