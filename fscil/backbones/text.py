"""Text prototypes and the loss that aligns images to them (DEM-ViT Eq. 12 and 14)."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones import hub
from fscil.cache import cache_folder, staged
from fscil.config.methods import Semantics
from fscil.errors import FscilError
from fscil.hashing import derive_seed, digest
from fscil.records import Pretrained
from fscil.sources.names import as_words, tidy

_SIGLIP_TOKENS = 64  # it was trained on text padded to this length, and reads the last position


def text_width(config: Semantics) -> int:
    described = json.loads((hub.snapshot(config.model) / "config.json").read_bytes())
    text = described.get("text_config", described)
    return int(text.get("projection_size") or text.get("hidden_size") or text.get("dim", 768))


class TextEncoder:
    """Gives each class its text prototype, always from the same weights.

    `identity` names those weights once they have been used. `known` holds the prototypes that an earlier version made,
    by class name and description: for them the encoder is not even looked for.
    """

    def __init__(
        self,
        config: Semantics,
        identity: Pretrained | None = None,
        known: Mapping[tuple[str, str | None], Tensor] | None = None,
    ) -> None:
        self._config, self.identity, self._known = config, identity, known or {}

    def prototypes(self, names: Sequence[str], descriptions: Mapping[str, str], overhead: bool) -> Tensor:
        """(classes, width). `overhead` chooses the default template."""
        classes = [(name, descriptions.get(name)) for name in names]
        return torch.stack([self._known[key] if key in self._known else self._new(*key, overhead) for key in classes])

    def _new(self, name: str, description: str | None, overhead: bool) -> Tensor:
        template = self._config.template or ("a remote sensing image of a {}" if overhead else "a photo of a {}")
        prompt = tidy(template).replace("{}", as_words(name))
        row = self._vector(f"{prompt}, {description}" if description else prompt)
        noise = torch.randn(row.shape, generator=torch.Generator().manual_seed(derive_seed(name)))
        return row + self._config.noise * noise

    def _vector(self, prompt: str) -> Tensor:
        """One prompt at a time, so that a class's vector does not depend on which classes came with it."""
        (folder, fingerprint), pooling = self._weights, self._config.pooling
        path = cache_folder("features") / f"text-{digest(fingerprint, pooling, prompt)}.safetensors"
        if not path.exists():
            with staged(path) as draft:
                draft.write_bytes(save({"text": _encode(folder, fingerprint, prompt, pooling).clone()}))
        return load_file(path)["text"]

    @cached_property
    def _weights(self) -> tuple[Path, str]:
        """The encoder's folder and its fingerprint."""
        folder = hub.snapshot(self._config.model, self.identity.revision if self.identity else None)
        found = Pretrained(revision=folder.name, fingerprint=hub.fingerprint(folder))
        if self.identity and self.identity.fingerprint != found.fingerprint:
            raise FscilError(
                f"The text encoder {self._config.model} has other weights than when this stream began, so its vectors "
                "would not fit the model. Put the earlier weights back."
            )
        self.identity = found
        return folder, found.fingerprint


def alignment_loss(semantic: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Eq. 14 per image: KL(text ‖ token) between softmaxes over the dimensions, times T² as in distillation."""
    token, text = ((values / temperature).log_softmax(-1) for values in (semantic, prototypes))
    return F.kl_div(token, text, log_target=True, reduction="none").sum(-1) * temperature**2


@torch.no_grad()
def _encode(folder: Path, fingerprint: str, prompt: str, pooling: str) -> Tensor:
    tokenizer, encoder, is_siglip = _encoder(folder, fingerprint)
    if is_siglip:
        tokens = tokenizer(prompt.lower(), padding="max_length", max_length=_SIGLIP_TOKENS, truncation=True)
        return encoder(torch.tensor([tokens["input_ids"]])).pooler_output[0]
    output = encoder(**tokenizer(prompt, truncation=True, max_length=256, return_tensors="pt"))
    return output.pooler_output[0] if pooling == "pooler" else output.last_hidden_state[0].mean(0)


@lru_cache(maxsize=1)
def _encoder(folder: Path, fingerprint: str) -> tuple[Any, Any, bool]:
    """The tokenizer, the network, and whether that is SigLIP. Another `fingerprint` loads the folder again."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    is_siglip = json.loads((folder / "config.json").read_bytes()).get("model_type") == "siglip"
    with torch.random.fork_rng(devices=[]):  # whether the vectors were cached must not change later draws
        encoder = (transformers.SiglipTextModel if is_siglip else transformers.AutoModel).from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder), encoder.eval(), is_siglip
