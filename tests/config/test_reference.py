import re
from pathlib import Path

import pytest
import yaml

from fscil.config import Experiment, override
from fscil.config.loading import flatten
from fscil.config.methods import METHODS, Settings
from fscil.config.reference import page

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"


def documented_defaults(method):
    """The default that the page's tables give each key of a config with that method."""
    defaults = {}
    for section in re.split(r"^#+ ", page(), flags=re.MULTILINE):
        title, *lines = section.splitlines()
        rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]
        if not rows or title.strip("`") in METHODS.keys() - {method}:
            continue
        for row in rows[1:]:
            cells = dict(zip(rows[0], row, strict=True))
            if default := cells.get("Default", cells.get(method)):
                defaults[cells["Key"]] = yaml.safe_load(default)
    return defaults


def test_the_committed_page_is_the_generated_one():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `make docs`."


@pytest.mark.parametrize("model", Settings.__subclasses__(), ids=lambda model: model.__name__)
def test_every_setting_has_a_description(model):
    assert [name for name, field in model.model_fields.items() if not field.description] == []


@pytest.mark.parametrize("method", METHODS)
def test_the_page_gives_every_key_its_default(method):
    actual = flatten(override(Experiment(), {"method.name": method}).model_dump(mode="json"))
    documented = documented_defaults(method)
    assert {key: documented.get(key, "missing") for key in actual} == actual
