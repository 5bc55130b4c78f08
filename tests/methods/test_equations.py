"""The papers' losses and logits on cases worked by hand, and the models' sizes."""

import itertools
import math

import pytest
import torch
import transformers

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import TextEncoder, alignment_loss
from fscil.backbones.vit import Encoded
from fscil.config import load_experiment
from fscil.config.experiment import EngineSettings
from fscil.config.methods import Backbone as BackboneSettings
from fscil.config.methods import Projector, Semantics
from fscil.engine import Engine
from fscil.layers.projector import ProjectorHead
from fscil.methods import METHODS, TrainingBatch
from fscil.methods.symmetry import recognisability
from tests.support.commands import fscil, sets
from tests.support.images import TINY


def build(name, changes, text_width=0):
    config = load_experiment(name, changes)
    return METHODS[config.method.name](config, [Backbone.create(config.backbone)], text_width)


def test_dem_vit_ends_with_the_parameters_of_table_8():
    with torch.device("meta"):
        method = build("dem-vit-ucm", {"backbone.pretrained": False}, 768)
        method.backbone.requires_grad_(False)
        for session, classes in enumerate([11, 2, 2, 2, 2, 2]):
            method.expand(session, classes)
    total = sum(parameter.numel() for parameter in method.parameters())
    trainable = sum(parameter.numel() for parameter in method.parameters() if parameter.requires_grad)
    assert (round(total / 1e6, 2), round(trainable / 1e6, 2)) == (91.81, 6.01)


def test_distillation_by_hand():  # Eq. 14: at T = 2 the text is (3/4, 1/4) and the token (1/2, 1/2)
    loss = alignment_loss(torch.zeros(1, 2), torch.tensor([[2 * math.log(3), 0]]), temperature=2)
    assert float(loss) == pytest.approx(4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5)), rel=1e-5)


@pytest.mark.parametrize(
    ("classifier", "logits"), [("dot", [3 + 0.5 * 4, 8 + 0]), ("cosine", [16 * (0.6 + 0.5), 16 * 0.8])]
)
def test_fused_logits_by_hand(classifier, logits):  # Eq. 15
    method = build(TINY, {"method.name": "dem_vit", "method.classifier": classifier}, 2)
    method.text.assign("rows", torch.tensor([[0.0, 2], [1, 0]]))
    encoded = Encoded(torch.tensor([[3.0, 4]]), torch.tensor([[0.0, 2]]), None)
    assert method.logits(encoded, torch.tensor([[1.0, 0], [0, 2]]))[0].tolist() == pytest.approx(logits)


def test_the_total_loss_adds_the_weighted_distillation():  # Eq. 16 and 17
    method = build(TINY, {"method.name": "dem_vit"}, 2)
    method.expand(0, 3)  # with all-zero prototypes the three classes are equally likely
    images = torch.rand(1, 3, 32, 32)
    token = (method.adapter(method.backbone, images).semantic[0] / 2).softmax(0).tolist()
    expected = math.log(3) + 0.75 * 4 * sum(0.5 * math.log(0.5 / share) for share in token)
    assert method.loss(images, torch.tensor([[0.0, 1, 0]])).item() == pytest.approx(expected, rel=1e-4)


def test_text_prototypes_are_berts_pooled_template(bert):  # Eq. 12
    tokens = transformers.AutoTokenizer.from_pretrained(bert)("a image of red", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(bert)(**tokens).pooler_output
    settings = Semantics(model=bert, template="a image of {}")
    torch.testing.assert_close(TextEncoder(settings).prototypes(["Red"], {}, True), expected)
    noisy = TextEncoder(settings.model_copy(update={"noise": 0.05})).prototypes(["Red"], {}, True)
    assert float((noisy - expected).std().detach()) == pytest.approx(0.05, rel=0.4)


def swapping_head():
    """The static projector is the identity, the dynamic one swaps the two coordinates, and α is 1/4."""
    head = ProjectorHead(2, Projector(depth=1, width=2, logit_scale=1), alpha=0.25)
    head.expand(1, 2)
    head.classifier.put(slice(None), torch.eye(2))
    for projector, weight in ((head.static, torch.eye(2)), (head.dynamic, torch.eye(2).flip(0))):
        projector.layers[0].load_state_dict({"weight": weight, "bias": torch.zeros(2)})
    return head


def test_projectors_by_hand():  # SDC Eq. 2 and 4: (4, 0) becomes (3, 1)
    head = swapping_head()
    assert head(torch.tensor([[4.0, 0]]))[0].tolist() == pytest.approx([3 / 10**0.5, 1 / 10**0.5])
    head.has_dynamic = False
    assert head(torch.tensor([[4.0, 0]]))[0].tolist() == [1, 0]


def test_shots_and_memory_weigh_alike():  # SDC Eq. 6
    method = build(TINY, {"method.name": "sdc"})
    method.head, gap = swapping_head(), 2 / 10**0.5
    loss = method.incremental_loss(torch.tensor([[4.0, 0]] * 3), torch.tensor([1, 1, 1]), torch.tensor([[4.0, 0]]))
    assert loss.item() == pytest.approx(math.log(1 + math.exp(gap)) + math.log(1 + math.exp(-gap)))


@pytest.mark.parametrize(("abmoe", "dee", "sgfa"), list(itertools.product([False, True], repeat=3)))
def test_dem_vits_components_in_all_combinations(store, colours, bert, abmoe, dee, sgfa):
    changes = {"name": "dem_vit", "experts.enabled": abmoe, "incremental.growth.enabled": dee, "schedule.epochs": 1}
    changes |= {"semantics.enabled": sgfa, "semantics.model": bert, "experts.layers": [0, 5]}
    result = fscil("run", TINY, "--data", colours, "--local", *sets({f"method.{k}": v for k, v in changes.items()}))
    assert [session["experts"] for session in result["sessions"]] == [2 * abmoe + dee * n for n in (0, 1, 1, 2, 2)]


def test_siglip_gives_what_transformers_gives(siglip):
    images = torch.rand(2, 3, 32, 32)
    expected = transformers.SiglipVisionModel.from_pretrained(siglip)(2 * images - 1).pooler_output
    torch.testing.assert_close(
        Backbone.create(BackboneSettings(name=siglip, size=32))(images), expected, atol=1e-4, rtol=1e-4
    )


def test_a_view_is_recognisable_only_if_it_moves_images_alike():
    torch.manual_seed(0)
    noise = torch.randn(100, 64)
    assert abs(recognisability(noise)) < 0.15 and recognisability(noise + 2) > 0.9


def test_new_rows_of_sdc_do_not_swallow_the_old_classes():
    """As with a real backbone, all features share a large common part, to which the base's rows are blind."""
    method = build(TINY, {"method.name": "sdc", "method.projector.depth": 1, "method.incremental.schedule.epochs": 0})
    features = 3 + torch.eye(64)[:4] * 12
    method.expand(0, 3)
    method.memory.add(features[:3], torch.arange(3))
    projected = method.head.project(features[:3])
    method.head.classifier.put(slice(None), projected - projected.mean(0))
    method.expand(1, 1)
    method.embed = lambda *_: features[3:]
    method.learn(TrainingBatch(1, None, torch.tensor([3]), "abcd", 1, {}, None, None, None), Engine(EngineSettings()))
    assert method.classify(features).argmax(1).tolist() == [0, 1, 2, 3]
