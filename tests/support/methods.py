"""A config of each method, on debug models. `tests/conftest.py` makes these fixtures available."""

import pytest

from fscil.config import load_experiment
from tests.support.images import COLOURS, TINY

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "of", "image", "bright", *COLOURS]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}


def with_tokenizer(folder, model):
    import transformers

    model.save_pretrained(folder)
    transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    import transformers

    transformers.set_seed(0)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **SIZES))
    return with_tokenizer(tmp_path_factory.mktemp("bert"), model)


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    import transformers

    transformers.set_seed(0)
    config = transformers.SiglipConfig(
        text_config={**SIZES, "vocab_size": len(WORDS)}, vision_config={**SIZES, "image_size": 32}
    )
    return with_tokenizer(tmp_path_factory.mktemp("siglip"), transformers.SiglipModel(config))


@pytest.fixture(
    params=["prototype", "ridge", "dem_vit", "sdc", "dem_sdc", "dem_sdc on siglip", "dem_sdc with a companion"]
)
def config(request, bert, siglip):
    text = {"method.semantics.enabled": True, "method.semantics.model": bert}
    short = {"method.schedule.epochs": 2, "method.schedule.batch_size": 16, "method.incremental.schedule.epochs": 3}
    tower = {"name": siglip, "size": 32, "pretrained": True}
    changes = {
        "dem_vit": {**text, **short, "method.schedule.lr": 1e-3},
        "sdc": {**short, "method.projector.width": 32, "method.incremental.schedule.lr": 0.01},
        "dem_sdc": text,
        "dem_sdc on siglip": {**text, "method.semantics.model": siglip, "backbone": tower},
        "dem_sdc with a companion": {**text, "method.semantics.model": siglip, "method.companion": tower},
    }
    return load_experiment(TINY, {"method.name": request.param.split()[0], **changes.get(request.param, {})})
