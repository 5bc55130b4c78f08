"""Text prototypes and the loss that aligns images to them (DEM-ViT Eq. 12 and 14)."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones import hub
from fscil.cache import cache_folder, staged
from fscil.config.methods import Semantics
from fscil.hashing import derive_seed, digest
from fscil.sources.names import as_words, tidy

_SIGLIP_TOKENS = 64  # it was trained on text padded to this length, and reads the last position


def text_width(config: Semantics) -> int:
    if not config.enabled:
        return 0
    described = json.loads((hub.snapshot(config.model) / "config.json").read_bytes())
    text = described.get("text_config", described)
    return int(text.get("projection_size") or text.get("hidden_size") or text.get("dim", 768))


def text_prototypes(config: Semantics, names: Sequence[str], descriptions: Mapping[str, str], overhead: bool) -> Tensor:
    """(classes, width). A class's description follows its filled-in template."""
    template = config.template or ("a remote sensing image of a {}" if overhead else "a photo of a {}")
    rows = []
    for name in names:
        prompt = tidy(template).replace("{}", as_words(name))
        row = _cached(
            hub.snapshot(config.model), f"{prompt}, {descriptions[name]}" if name in descriptions else prompt, config
        )
        noise = torch.randn(row.shape, generator=torch.Generator().manual_seed(derive_seed(name)))
        rows.append(row + config.noise * noise)
    return torch.stack(rows)


def alignment_loss(semantic: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Eq. 14 per image: KL(text ‖ token) between softmaxes over the dimensions, times T² as in distillation."""
    token, text = ((values / temperature).log_softmax(-1) for values in (semantic, prototypes))
    return F.kl_div(token, text, log_target=True, reduction="none").sum(-1) * temperature**2


def _cached(folder: Path, prompt: str, config: Semantics) -> Tensor:
    """One prompt at a time, so that a class's vector does not depend on which classes came with it."""
    path = cache_folder("features") / f"text-{digest(str(folder), config.pooling, prompt)}.safetensors"
    if not path.exists():
        with staged(path) as draft:
            draft.write_bytes(save({"text": _encode(folder, prompt, config.pooling).clone()}))
    return load_file(path)["text"]


@torch.no_grad()
def _encode(folder: Path, prompt: str, pooling: str) -> Tensor:
    tokenizer, encoder, is_siglip = _encoder(folder)
    if is_siglip:
        tokens = tokenizer(prompt.lower(), padding="max_length", max_length=_SIGLIP_TOKENS, truncation=True)
        return encoder(torch.tensor([tokens["input_ids"]])).pooler_output[0]
    output = encoder(**tokenizer(prompt, truncation=True, max_length=256, return_tensors="pt"))
    return output.pooler_output[0] if pooling == "pooler" else output.last_hidden_state[0].mean(0)


@lru_cache(maxsize=1)
def _encoder(folder: Path) -> tuple[Any, Any, bool]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    is_siglip = json.loads((folder / "config.json").read_bytes()).get("model_type") == "siglip"
    with torch.random.fork_rng(devices=[]):  # whether the vectors were cached must not change later draws
        encoder = (transformers.SiglipTextModel if is_siglip else transformers.AutoModel).from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder), encoder.eval(), is_siglip
