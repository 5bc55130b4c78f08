import pytest

from fscil.config import load_experiment, override
from fscil.config.loading import bundled, flatten, parse_overrides
from fscil.config.sweep import load_sweep
from fscil.errors import FscilError


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_config_survives_being_stored(name):
    config = load_experiment(name)
    assert type(config).model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize("config", [None, "quick"])
@pytest.mark.parametrize("name", bundled("sweeps"))
def test_the_variants_of_a_bundled_sweep_differ(name, config):
    sweep = load_sweep(name, config)
    configs = [sweep.experiment(variant, changes, 0) for variant, changes in sweep.variants().items()]
    assert len(set(configs)) == len(configs) > 1


def test_another_method_resets_its_fields_and_keeps_the_backbone(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: best-vit-b\nmethod:\n  name: dem_vit\n")
    for config in (
        load_experiment(str(tmp_path / "mine.yaml")),
        load_experiment("best-vit-b", {"method.name": "dem_vit"}),
    ):
        assert config.backbone == load_experiment("best-vit-b").backbone
        assert config.method.schedule.batch_size == 128


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("protocol.shot=1", "did you mean protocol.shots"),
        ("protocl.shots=1", "did you mean protocol.shots"),
        ("protocol.shots=0", "protocol.shots: Input should be greater than 0"),
        ("method.name=rigde", "Choose from prototype"),
        ("method.schedule.lr=.nan", "finite"),
        ("imagery.range=[9,1]", "black"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(FscilError, match=message):
        load_experiment("quick", parse_overrides([assignment]))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfextends: quick\r\nmethod:\r\n  schedule:\r\n    lr: 1e-2\r\n",
        "extends: quick\nmethod.schedule.lr: 0.01\nprotocol:\n  # shots: 1\n".encode("utf-16"),
    ],
)
def test_yaml_as_editors_save_it(tmp_path, saved):
    (tmp_path / "c.yaml").write_bytes(saved)
    assert load_experiment(str(tmp_path / "c.yaml")) == load_experiment("quick", {"method.schedule.lr": 0.01})


@pytest.mark.parametrize(
    ("saved", "message"), [("seed: 1\nseed: 2", "twice"), ("extends: c.yaml", "itself"), ("", "key: value")]
)
def test_ambiguous_yaml_is_refused(tmp_path, saved, message):
    (tmp_path / "c.yaml").write_text(saved)
    with pytest.raises(FscilError, match=message):
        load_experiment(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize("name", ["quick", "dem-vit-ucm", "sdc-cifar100"])
def test_only_incremental_settings_leave_the_base_alone(name):
    config = load_experiment(name)
    for key, value in flatten(config.model_dump()).items():
        if isinstance(value, bool):
            same = override(config, {key: not value}).for_base() == config.for_base()
            assert same == key.startswith(("method.incremental.", "protocol.", "live.")), key
