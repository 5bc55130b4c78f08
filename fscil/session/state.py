"""Build a method afresh, and move its state to and from blobs.

A *part* is the state of one direct child of a method. The part with the empty name holds the method's own tensors.
"""

import weakref
from collections import defaultdict, deque
from collections.abc import Mapping

import torch
from safetensors.torch import load_file
from safetensors.torch import save as serialise

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import text_width
from fscil.config import Experiment
from fscil.engine.device import Device
from fscil.hashing import blob_name
from fscil.layers.growing import load_resized
from fscil.methods import METHODS, Method
from fscil.records import Architecture, Model
from fscil.session import compact
from fscil.session.compact import State
from fscil.store.blobs import Blobs

_BACKBONE_PARTS = ("backbone", "companion")

# Backbones never change, so a process shares each among its models, and keeps the last two for the next session.
_loaded: weakref.WeakValueDictionary[tuple[object, ...], Backbone] = weakref.WeakValueDictionary()
_recent: deque[Backbone] = deque(maxlen=2)


def create(config: Experiment, device: Device) -> tuple[Method, int]:
    """An untrained method, and the width of its text vectors."""
    kind = METHODS[config.method.name]
    width = text_width(config.semantics) if config.semantics else 0
    backbones = [Backbone.create(backbone) for backbone in config.backbones]
    for backbone in () if kind.trains_backbone else backbones:
        backbone.freeze(device.bf16)
    return kind(config, backbones, width).to(device.where).eval(), width


def restore(config: Experiment, model: Model, blobs: Blobs, device: Device, only_base: bool = False) -> Method:
    """The model's method; or, with `only_base`, one that has just the parts which the base session trained."""
    backbones = [
        _backbone(architecture, model.parts[part], blobs, device)
        for part, architecture in zip(_BACKBONE_PARTS, model.backbones, strict=False)
    ]
    method = METHODS[config.method.name](config, backbones, model.text_width)
    for name in _states(method):
        layers = [model.base.parts.get(name), None if only_base else model.parts.get(name)]
        state = {key: value for blob in dict.fromkeys(layers) if blob for key, value in read_part(blobs, blob).items()}
        if state:
            _load(method, name, state)
    return method.to(device.where).eval()


def read_part(blobs: Blobs, blob: str) -> State:
    return compact.decode(load_file(blobs.fetch(blob)))


def save(method: Method, blobs: Blobs, device: Device, base_parts: Mapping[str, str] | None) -> dict[str, str]:
    """Store each part as one blob, of only the tensors that differ from `base_parts`, which is None for the base.

    What is stored at lower precision is rounded in `method` too, so that it answers as the stored model will.
    """
    parts: dict[str, str] = {}
    contents: dict[str, bytes] = {}
    for name, part in method.named_children():
        if isinstance(part, Backbone):
            parts[name], data, part.unstored = str(part.blob), part.unstored, None
            contents |= {parts[name]: data} if data else {}
            _share(part, device)
    for name, state in _states(method).items():
        base_blob = base_parts.get(name) if base_parts else None
        unchanged = read_part(blobs, base_blob) if base_blob else {}
        changed = {key: value.cpu().contiguous() for key, value in state.items()}
        changed = {
            key: value for key, value in changed.items() if not (key in unchanged and value.equal(unchanged[key]))
        }
        if base_blob and not changed:
            parts[name] = base_blob
            continue
        # Later models start from what the base session trained, so that keeps its precision.
        if base_parts is not None or name in method.derived_parts:
            own = {key.partition(".")[2]: how for key, how in method.compact.items() if key.partition(".")[0] == name}
            changed = compact.encode(changed, own)
            if own:
                _load(method, name, unchanged | compact.decode(changed))
        data = serialise(changed)
        parts[name] = blob_name(data, ".safetensors")
        contents[parts[name]] = data
    blobs.put_bytes(contents)
    return parts


def _states(method: Method) -> dict[str, State]:
    """The state of each part but the backbones."""
    backbones = {name for name, part in method.named_children() if isinstance(part, Backbone)}
    states: dict[str, State] = defaultdict(dict)
    for key, value in method.state_dict().items():
        name, inner = key.split(".", 1) if "." in key else ("", key)
        if name not in backbones:
            states[name][inner] = value
    return states


def _load(method: Method, part: str, state: State) -> None:
    load_resized(method.get_submodule(part), state, strict=bool(part))


def _backbone(architecture: Architecture, blob: str, blobs: Blobs, device: Device) -> Backbone:
    backbone = _loaded.get(_key(architecture, blob, device))
    if backbone is None:
        # Drawing weights only to overwrite them takes a second for a ViT-B; on the meta device, no time. A network
        # with buffers that it does not save has to be built for real.
        with torch.device("meta"):
            backbone = Backbone(architecture)
        if {name for name, _ in backbone.named_buffers()} - backbone.state_dict().keys():
            backbone = Backbone(architecture)
        backbone.load_state_dict(load_file(blobs.fetch(blob)), assign=True)
        backbone.blob = blob
        backbone.requires_grad_(False).eval()
        if device.bf16:
            backbone.narrow()
    return _share(backbone.to(device.where), device)


def _key(architecture: Architecture, blob: str | None, device: Device) -> tuple[object, ...]:
    return blob, architecture.model_dump_json(), device.where, device.bf16


def _share(backbone: Backbone, device: Device) -> Backbone:
    _loaded[_key(backbone.architecture, backbone.blob, device)] = backbone
    if backbone not in _recent:
        _recent.append(backbone)
    return backbone
