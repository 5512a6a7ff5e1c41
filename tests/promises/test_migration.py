"""What the keys that older records lack are taken to mean."""

import json
from pathlib import Path

import pytest
import yaml

from probing.cli.composing import CONF
from probing.runs import migrate, record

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
