"""Find a pretrained model's files: in a folder, in the Hugging Face cache, or by one download."""

import difflib
import os
from contextlib import suppress
from pathlib import Path

from fscil.cache import cache_folder, staged
from fscil.config import Experiment
from fscil.config.methods import Backbone
from fscil.errors import FscilError, Outage
from fscil.hashing import digest, file_sha256

RESNET12 = "resnet12"
_FILES = ["config.json", "model.safetensors", "tokenizer*", "special_tokens_map.json", "vocab.txt"]

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_UPDATE_CHECK", "1")


def snapshot(name: str, revision: str | None = None) -> Path:
    """The folder that holds `name`. A cached model is used as it is, without asking the hub."""
    if folder := _at_hand(name, revision):
        return folder
    import huggingface_hub
    from huggingface_hub import errors

    try:
        folder = Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=_FILES))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise FscilError(f"There is no model {name!r}, on Hugging Face or as a folder. Check its name.") from error
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise Outage(
            f"Cannot download the model {name!r}: {str(error).splitlines()[0]} Check its name and the network, or "
            "name a folder that holds it."
        ) from error
    if not (folder / "model.safetensors").exists():
        raise FscilError(f"The model {name!r} has no model.safetensors, the only form of weights that fscil loads.")
    return folder


def repository(backbone: Backbone) -> str:
    """Where the backbone's weights are. Refuses a name that timm does not know, without importing it if cached."""
    name = backbone.name
    if name == RESNET12 and backbone.pretrained:
        raise FscilError("resnet12 has no pretrained weights. Set backbone.pretrained=false.")
    if "/" in name or name == RESNET12:
        return name
    if _at_hand(f"timm/{name}", backbone.revision):
        return f"timm/{name}"
    import timm

    names = timm.list_pretrained() if backbone.pretrained else [*timm.list_models(), *timm.list_pretrained()]
    if name not in names:
        close = [other for other in names if other.startswith(f"{name}.")] or difflib.get_close_matches(name, names)
        hint = f" Did you mean {' or '.join(close[:4])}?" if close else ""
        raise FscilError(f"Unknown backbone {name!r}: backbone.name takes a timm model with its weights tag.{hint}")
    return str(timm.get_pretrained_cfg(name).hf_hub_id) if backbone.pretrained else name


def fingerprint(folder: Path) -> str:
    """The hash of a model's configuration and weights."""
    return digest([_file_hash(path) for name in _FILES[:2] if (path := folder / name).exists()])


def pretrained_fingerprint(config: Experiment) -> str:
    """The hash of every model that `config` loads from files, which a name alone does not fix."""
    loaded = [backbone for backbone in config.backbones if backbone.pretrained or "/" in backbone.name]
    folders = [snapshot(repository(backbone), backbone.revision) for backbone in loaded]
    if config.semantics:
        folders.append(snapshot(config.semantics.model))
    return digest([fingerprint(folder) for folder in folders])


def _file_hash(path: Path) -> str:
    """The cache remembers it until the file changes, since weights take seconds to hash."""
    stat = path.stat()
    remembered = cache_folder("checked") / digest(str(path.resolve()), stat.st_ino, stat.st_size, stat.st_ctime_ns)
    with suppress(FileNotFoundError):
        return remembered.read_text()
    hashed = file_sha256(path)
    with staged(remembered) as draft:
        draft.write_text(hashed)
    return hashed


def _at_hand(name: str, revision: str | None) -> Path | None:
    if Path(name, "config.json").exists():
        return Path(name)
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        found = [try_to_load_from_cache(name, file, revision=revision) for file in _FILES[:2]]
    except errors.HFValidationError:
        return None
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None
