"""A sweep file, and the variants of a config that it expands to."""

import itertools
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from fscil.config.experiment import Experiment
from fscil.config.loading import bundled, flatten, load_experiment, locate, override, read_yaml, validate
from fscil.config.methods import Settings
from fscil.errors import FscilError

MAX_TRIALS = 2000

Changes = dict[str, Any]
Range = Annotated[
    dict[Literal["uniform", "loguniform", "randint", "choice"], list[Any]], Field(min_length=1, max_length=1)
]


class Search(Settings):
    """A random search over settings."""

    samples: int = Field(
        default=8,
        ge=1,
        le=MAX_TRIALS,
        description="The number of points to draw. Raising it keeps the points already drawn.",
    )
    seed: int = Field(default=0, description="The seed of the draws.")
    space: dict[str, Range] = Field(
        min_length=1,
        description=(
            "For each dotted key, the distribution to draw from: `{uniform: [LOW, HIGH]}`, `{loguniform: [LOW, "
            "HIGH]}`, `{randint: [LOW, HIGH]}` (which excludes HIGH) or `{choice: [A, B]}`."
        ),
    )


class SweepFile(Settings):
    """A sweep runs one trial for each combination of variant, grid point, search point and seed."""

    config: str = Field(
        description="The config that every trial starts from: a bundled name, or a path relative to the sweep file."
    )
    seeds: tuple[int, ...] = Field(
        default=(0,), min_length=1, description="The values of `seed` with which each variant is run."
    )
    set: Changes = Field(
        default={}, description="Changes to the config for all trials, as dotted or nested keys with their values."
    )
    variants: dict[str, Changes] = Field(
        default={},
        description=(
            "Named alternatives, each with its own changes to the config. If there are none, the config itself is the "
            "only one."
        ),
    )
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        default={},
        description="For each dotted key, a list of values to try. Every combination is run with every variant.",
    )
    search: Search | None = Field(
        default=None,
        description=(
            "A random search, whose points are scored on validation images; only the best is then run on the test "
            "set. Null runs no search."
        ),
    )
    baseline: str | None = Field(
        default=None, description="The name of the variant with which reports compare the others. Null means the first."
    )
    gpus_per_trial: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description=(
            "The share of a GPU that each trial reserves: 0.5 runs two trials on each. On a cluster without GPUs, "
            "each trial reserves one CPU."
        ),
    )
    max_concurrent: PositiveInt | None = Field(
        default=None, description="The most trials that run at once. Null runs as many as the cluster has room for."
    )

    @field_validator("grid", "set", mode="before")
    @classmethod
    def _dotted(cls, value: Any) -> Any:
        return flatten(value) if isinstance(value, Mapping) else value or {}

    @field_validator("variants", mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value or {}
        return {str(name): changes or {} for name, changes in value.items()}

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        trials = len(self.seeds) * max(1, len(self.variants)) * (self.search.samples if self.search else 1)
        for values in self.grid.values():
            trials *= len(values)
        if trials > MAX_TRIALS:
            raise ValueError(f"that makes {trials:,} trials, and the limit is {MAX_TRIALS:,}")
        return self


class Sweep(Settings):
    """A sweep file together with the config that it varies."""

    name: str = Field(description="The sweep file's name without its extension.")
    file: SweepFile = Field(description="The validated contents of the sweep file.")
    base: Experiment = Field(
        description="The config that the variants change, with the file's `set` and any overrides applied."
    )

    def variants(self, samples: tuple[Changes, ...] = ({},)) -> dict[str, Changes]:
        """The changes for each combination of named variant, grid point and search sample, by its display name."""
        grid, named = self.file.grid, self.file.variants or {"": {}}
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        found = {}
        for (name, changes), point, sample in itertools.product(named.items(), points, samples):
            settings = [
                f"{key}={value if isinstance(value, str) else json.dumps(value)}"
                for key, value in (point | sample).items()
            ]
            title = ", ".join(filter(None, [name, *settings])) or "default"
            found[title] = flatten(changes) | point | sample
        return found

    def experiment(self, variant: str, changes: Changes, seed: int) -> Experiment:
        """The config of one trial. `variant` names it in error messages."""
        return override(self.base, {"seed": seed, **changes}, source=f"the variant {variant!r}")


def load_sweep(name: str, config: str | None = None, overrides: Mapping[str, Any] | None = None) -> Sweep:
    """Load a bundled sweep or a sweep file, and check that all its variants are valid configs.

    `config` replaces the config that the file names. In `overrides`, the keys `seeds`, `gpus_per_trial` and
    `max_concurrent` replace those of the file, and all others change the config.
    """
    path = locate(name, bundled("sweeps"))
    overrides = dict(overrides or {})
    own = {key: overrides.pop(key) for key in ("seeds", "gpus_per_trial", "max_concurrent") if key in overrides}
    file = validate(SweepFile, read_yaml(path) | own, str(path))
    base = load_experiment(config, file.set) if config else load_experiment(file.config, file.set, path.parent)
    sweep = Sweep(name=path.stem, file=file, base=override(base, overrides))
    variants = sweep.variants()
    for variant, changes in variants.items():  # a wrong key is refused before anything starts
        sweep.experiment(variant, changes, 0)
    for key in file.search.space if file.search else ():
        if key not in flatten(sweep.base.model_dump()):
            override(sweep.base, {key: 0}, source="search.space")
    if file.baseline not in (None, *variants):
        raise FscilError(f"The baseline {file.baseline!r} is none of the variants: {'; '.join(variants)}.")
    return sweep
