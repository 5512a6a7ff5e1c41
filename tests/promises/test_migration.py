"""What the keys that older records lack are taken to mean."""

import copy
import datetime
import json
import os
from pathlib import Path

import pytest
import yaml

from probing import ProbingError
from probing.cli.composing import CONF
from probing.models.model import find_model
from probing.runs import migrate, record
from tests.support.models import tiny_tokenizer

FIRST_RELEASE = Path(__file__).parent / "format-1/outputs/runs"
LATER_RECIPE_KEYS = ("schedule", "absolute_loss_gain", "initial_range", "only_for")


@pytest.mark.parametrize("name", ["fast", "fast_tree", "jiant", "hewitt"])
def test_a_stored_recipe_gets_the_values_that_its_name_stood_for(name):
    recipe = yaml.safe_load((CONF / "recipe/fast.yaml").read_text())
    recipe |= yaml.safe_load((CONF / f"recipe/{name}.yaml").read_text())
    upgraded = migrate.upgrade_record({"config": {"recipe": {"name": name}}})
    assert upgraded["config"]["recipe"] == {
        key: recipe[key] for key in ("name", *LATER_RECIPE_KEYS)
    }


def test_a_record_of_the_first_release_is_upgraded_in_memory_only():
    (folder,) = FIRST_RELEASE.glob("pos-layerwise-*")
    upgraded = record.read(folder)
    assert upgraded["data"]["units"] == upgraded["data"]["sentences"]
    assert upgraded["scoring"]["headline"] == "f1" and upgraded["files"] == {}
    assert migrate.upgrade_record(upgraded) == upgraded
    assert "units" not in json.loads((folder / "result.json").read_text())["data"]


def test_a_stored_value_is_never_replaced():
    stored = {"config": {"recipe": {"name": "jiant", "schedule": "epochs"}}}
    assert migrate.upgrade_record(stored)["config"]["recipe"]["schedule"] == "epochs"


def test_an_unrecorded_chat_template_is_the_models_own_on_the_day_of_the_run(tiny_bert):
    model = find_model(str(tiny_bert))
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = "{{ strftime_now('%Y') }}: {{ messages[0]['content'] }}"
    path = Path("result.json")
    path.touch()
    day_of_the_run = datetime.datetime(2021, 6, 1).timestamp()
    os.utime(path, (day_of_the_run, day_of_the_run))
    template = migrate.unrecorded_chat_template(path, "", model, tokenizer)
    assert (template.prompt, template.turn_markers) == ("2021: {text}", [])
    with pytest.raises(ProbingError, match="model="):
        migrate.unrecorded_chat_template(path, "another template's digest", model, tokenizer)
