"""A version as one ONNX file: band choice, scaling, resizing, the model and the class names."""

import contextlib
import io
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from fscil.cache import staged
from fscil.catalogue.contents import read_catalogue
from fscil.catalogue.images import Images
from fscil.catalogue.migration import upgraded
from fscil.config.experiment import EngineSettings
from fscil.engine.device import Device
from fscil.errors import FscilError
from fscil.methods import Method
from fscil.records import Imagery
from fscil.session.state import restore
from fscil.store.blobs import Blobs
from fscil.store.log import Log

_OPSET = 18  # the first whose Resize can antialias, as Pillow does
_TOLERANCE = 1e-3
_CHECKED_IMAGES = 5


class _Outputs(nn.Module):
    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        answer = self.method(pixels)
        return answer.probabilities, answer.probabilities.argmax(1), answer.familiarity < 0


def export(log: Log, version: int | None, output: Path) -> dict[str, Any]:
    """The file appears only if onnxruntime agrees with the model on images from the store."""
    commit = log.at(version)
    model = commit.learned()
    blobs, fp32 = Blobs(log.store), Device.detect(EngineSettings(precision="fp32"))
    module = _Outputs(restore(commit.config, model, blobs, fp32)).cpu().eval()
    catalogue = read_catalogue(blobs, upgraded(log, commit))
    newest = max(catalogue.images.values(), key=lambda image: image.version)
    stored = Images.of(
        blobs, (image for image in catalogue.images.values() if image.pack == newest.pack), model.imagery
    )
    pixels = stored.read(np.linspace(0, len(stored) - 1, _CHECKED_IMAGES).astype(int).tolist())
    network = _trace(module, torch.from_numpy(pixels[:2]).float())
    merged = onnx.compose.merge_models(_preprocessing(model.imagery, network), network, [("resized", "pixels")])
    properties = {
        "classes": list(model.classes),
        "numbers": list(model.numbers),
        "imagery": model.imagery.model_dump(),
        "version": commit.version,
    }
    onnx.helper.set_model_props(merged, {key: json.dumps(value) for key, value in properties.items()})
    with staged(output) as draft:
        onnx.save_model(merged, draft, format="protobuf")
        session = onnxruntime.InferenceSession(str(draft), providers=["CPUExecutionProvider"])
        found = session.run(["probabilities"], {"images": _as_raw(pixels, model.imagery)})[0]
        with torch.no_grad():
            expected = module(torch.from_numpy(pixels))[0].numpy()
        difference = float(np.abs(found - expected).max())
        if not difference <= _TOLERANCE:
            raise FscilError(
                f"The ONNX model's probabilities differ from the model's by {difference:.2g}; not written."
            )
    return {"output": str(output), **properties, "max_difference": difference}


def _trace(module: nn.Module, example: Tensor) -> Any:
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pixels"],
            output_names=["probabilities", "class_index", "unknown"],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
        )
    assert program
    network = program.model_proto
    for node in network.graph.node:  # stack traces, with this machine's paths
        del node.metadata_props[:]
    return network


def _bands(imagery: Imagery) -> tuple[list[int], int]:
    """The indices of red, green and blue in the input, and how many bands that has."""
    if imagery.bands:
        return [band - 1 for band in (imagery.bands * 3)[:3]], imagery.band_count or 3
    return ([0, 0, 0], 1) if imagery.band_count == 1 else ([0, 1, 2], 3)


def _preprocessing(imagery: Imagery, network: Any) -> Any:
    """What `imagery.to_pixels` does, from (batch, height, width, bands) in the files' own type."""
    bands, count = _bands(imagery)
    kind = "float" if imagery.dtype == "float" else imagery.dtype
    graph = onnx.parser.parse_graph(f"""
        preprocess ({kind}[batch, height, width, {count}] images)
        => (float[batch, {imagery.side}, {imagery.side}, 3] resized)
        <int64[3] pre_bands = {{{", ".join(map(str, bands))}}}, int64[2] pre_size = {{{imagery.side}, {imagery.side}}},
         float pre_low = {{{imagery.low:.9e}}}, float pre_gain = {{{255 / (imagery.high - imagery.low):.9e}}},
         float pre_black = {{0.0}}, float pre_white = {{255.0}}> {{
            pre_values = Cast <to = 1> (images)
            pre_rgb = Gather <axis = 3> (pre_values, pre_bands)
            pre_shifted = Sub (pre_rgb, pre_low)
            pre_scaled = Mul (pre_shifted, pre_gain)
            pre_missing = IsNaN (pre_scaled)
            pre_filled = Where (pre_missing, pre_black, pre_scaled)
            pre_clipped = Clip (pre_filled, pre_black, pre_white)
            pre_planes = Transpose <perm = [0, 3, 1, 2]> (pre_clipped)
            pre_front = Shape <end = 2> (pre_planes)
            pre_shape = Concat <axis = 0> (pre_front, pre_size)
            pre_small = Resize <mode = "linear", antialias = 1, exclude_outside = 1> (pre_planes, , , pre_shape)
            pre_rounded = Round (pre_small)
            resized = Transpose <perm = [0, 2, 3, 1]> (pre_rounded)
        }}""")
    return onnx.helper.make_model(graph, opset_imports=network.opset_import, ir_version=network.ir_version)


def _as_raw(pixels: Any, imagery: Imagery) -> Any:
    """The values that a file with these pixels would hold."""
    bands, count = _bands(imagery)
    raw = np.zeros((*pixels.shape[:3], count))
    raw[..., bands] = imagery.low + pixels * ((imagery.high - imagery.low) / 255)
    return raw.astype(np.float32) if imagery.dtype == "float" else raw.round().astype(imagery.dtype)
