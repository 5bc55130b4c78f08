"""A sweep file, and the variants that it stands for."""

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
    samples: int = Field(default=8, ge=1, le=MAX_TRIALS)
    seed: int = 0
    space: dict[str, Range] = Field(min_length=1)


class SweepFile(Settings):
    config: str
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1)
    set: Changes = {}
    variants: dict[str, Changes] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    search: Search | None = None
    baseline: str | None = None
    gpus_per_trial: float = Field(default=1.0, gt=0, le=1)
    max_concurrent: PositiveInt | None = None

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
    name: str
    file: SweepFile
    base: Experiment

    def variants(self, samples: tuple[Changes, ...] = ({},)) -> dict[str, Changes]:
        """Named variants × the grid × the `samples` of a search."""
        points = [
            dict(zip(self.file.grid, values, strict=True)) for values in itertools.product(*self.file.grid.values())
        ]
        found = {}
        for (name, changes), point, sample in itertools.product(
            (self.file.variants or {"": {}}).items(), points, samples
        ):
            settings = [
                f"{key}={value if isinstance(value, str) else json.dumps(value)}"
                for key, value in (point | sample).items()
            ]
            found[", ".join(filter(None, [name, *settings])) or "default"] = flatten(changes) | point | sample
        return found

    def experiment(self, variant: str, changes: Changes, seed: int) -> Experiment:
        return override(self.base, {"seed": seed, **changes}, source=f"the variant {variant!r}")


def load_sweep(name: str, config: str | None = None, overrides: Mapping[str, Any] | None = None) -> Sweep:
    """`config` replaces the file's. In `overrides`, `seeds` replaces its seeds and the rest changes its config."""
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
