"""Build a method afresh, and move its state to and from blobs."""

import weakref
from collections import deque

import torch
from safetensors.torch import load_file
from safetensors.torch import save as serialise

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import text_width
from fscil.config import Experiment
from fscil.engine.device import Device
from fscil.hashing import blob_name
from fscil.methods import METHODS, Method
from fscil.records import Architecture, Model
from fscil.store.blobs import Blobs

_BACKBONE_PARTS = ("backbone", "companion")

# Backbones never change, so a process shares each among its models, and keeps the last two for the next session.
_loaded: weakref.WeakValueDictionary[tuple[object, ...], Backbone] = weakref.WeakValueDictionary()
_recent: deque[Backbone] = deque(maxlen=2)


def create(config: Experiment, device: Device) -> tuple[Method, int]:
    """An untrained method, and the width of its text vectors."""
    kind = METHODS[config.method.name]
    semantics = getattr(config.method, "semantics", None)
    width = text_width(semantics) if semantics else 0
    backbones = [Backbone.create(backbone) for backbone in config.backbones]
    for backbone in () if kind.trains_backbone else backbones:
        backbone.freeze(device.bf16)
    return kind(config, backbones, width).to(device.where).eval(), width


def restore(config: Experiment, model: Model, blobs: Blobs, device: Device) -> Method:
    backbones = [
        _backbone(architecture, model.parts[part], blobs, device)
        for part, architecture in zip(_BACKBONE_PARTS, model.backbones, strict=False)
    ]
    method = METHODS[config.method.name](config, backbones, model.text_width)
    for name, part in method.named_children():
        if not isinstance(part, Backbone):
            part.load_state_dict(load_file(blobs.fetch(model.parts[name])))
    return method.to(device.where).eval()


def save(method: Method, blobs: Blobs, device: Device) -> dict[str, str]:
    """One blob per part, so that a part that did not change is stored once."""
    parts, contents = {}, {}
    for name, part in method.named_children():
        if isinstance(part, Backbone):
            parts[name], data, part.unstored = str(part.blob), part.unstored, None
            _share(part, device)
        else:
            data = serialise({key: value.cpu().contiguous() for key, value in part.state_dict().items()})
            parts[name] = blob_name(data, ".safetensors")
        if data:
            contents[parts[name]] = data
    blobs.put_bytes(contents)
    return parts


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
