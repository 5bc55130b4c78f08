"""Read YAML, follow `extends`, and apply dotted overrides."""

import difflib
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from fscil.config.experiment import Experiment
from fscil.config.methods import METHODS
from fscil.errors import FscilError

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def bundled(*folder: str) -> dict[str, Path]:
    """The YAML files that ship in `configs/`, or in a folder of it, by name."""
    root = Path(str(resources.files("fscil.configs"))).joinpath(*folder)
    return {path.stem: path for path in sorted(root.glob("*.yaml"))}


def locate(name: str, choices: Mapping[str, Path], beside: Path = Path()) -> Path:
    """The file for `name`, which is a key of `choices` or a path relative to the folder `beside`."""
    if name in choices:
        return choices[name]
    path = beside / Path(name).expanduser()
    if not path.is_file():
        raise FscilError(f"{name!r} is neither a file nor a bundled name. Bundled: {', '.join(choices)}.")
    return path


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            document = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise FscilError(f"{path} is not valid YAML (save it as UTF-8, indented with spaces): {error}") from error
    if not isinstance(document, dict):
        raise FscilError(f"{path} must hold `key: value` lines.")
    return document


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn `KEY=VALUE` strings into a mapping. A value is parsed as YAML, or kept as text if that fails."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise FscilError(f"{assignment!r} is not KEY=VALUE, as in live.max_loss=5.")
        try:
            values[key.strip()] = yaml.safe_load(text)
        except yaml.YAMLError:
            values[key.strip()] = text
    return values


def load_experiment(name: str, overrides: Mapping[str, Any] | None = None, beside: Path = Path()) -> Experiment:
    """Load a bundled config or a YAML file on top of the configs that it extends, then apply `overrides`."""
    return override(_load(locate(name, bundled(), beside), ()), overrides or {})


def _load(path: Path, chain: tuple[Path, ...]) -> Experiment:
    """`chain` holds the files that led here through `extends`, to detect a cycle."""
    if path.resolve() in chain:
        raise FscilError(f"{path} extends itself.")
    document = read_yaml(path)
    parent = Experiment()
    if extends := document.pop("extends", None):
        parent = _load(locate(str(extends), bundled(), path.parent), (*chain, path.resolve()))
    return override(parent, document, source=str(path))


def override(config: Experiment, changes: Mapping[str, Any], source: str = "the settings") -> Experiment:
    """A copy of `config` with `changes`, whose keys may be nested or dotted.

    Naming another method first resets the method's settings to that method's defaults. `source` says in an error
    message where the changes came from.
    """
    values = config.model_dump()
    flat = flatten(changes)
    name = flat.get("method.name", config.method.name)
    if name != config.method.name:
        if str(name) not in METHODS:
            raise FscilError(f"method.name: there is no method {name!r}. Choose from {', '.join(METHODS)}.")
        values["method"] = METHODS[name]().model_dump()
    known = list(flatten(values))
    for key, value in flat.items():
        # YAML reads a heading whose lines are all commented out as null. Only the companion can really be null.
        if value is None and _is_group(key, known) and key != "method.companion":
            continue
        *parents, leaf = key.split(".")
        node = values
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    return validate(Experiment, values, source, known)


def _is_group(key: str, known: Iterable[str]) -> bool:
    return any(other.startswith(f"{key}.") for other in known)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into dotted keys: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def differences(one: Experiment, other: Experiment) -> list[str]:
    """Describe each setting that both configs have and that differs, as `key (old → new)`."""
    old, new = flatten(one.model_dump(mode="json")), flatten(other.model_dump(mode="json"))
    return [f"{key} ({old[key]} → {new[key]})" for key in old if key in new and old[key] != new[key]]


def validate(model: type[Model], values: Mapping[str, Any], source: str, known: Iterable[str] = ()) -> Model:
    """Build `model` from `values`, or raise one `FscilError` that lists every fault by its dotted key.

    For an unknown key, the message suggests the closest of the `known` keys.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            # Pydantic's path also names the member of each union that it tried, which is no part of the key.
            steps = [str(step) for step in fault["loc"] if step not in METHODS and "[" not in str(step)]
            key = ".".join(steps)
            if fault["type"] != "extra_forbidden":
                lines.append(f"{key}: {fault['msg']} (got {fault['input']!r})")
                continue
            key = next(iter(flatten({key: fault["input"]})), key)
            close = difflib.get_close_matches(key, [*known, *model.model_fields], n=1)
            lines.append(f"{key}: no such setting" + (f"; did you mean {close[0]}?" if close else ""))
        raise FscilError(f"Mend {source}:\n  " + "\n  ".join(dict.fromkeys(lines))) from error
