"""Everything that is known of the formats that earlier releases stored.

`upgrade_record` is applied once, when a record is parsed, so no other module needs to know that
a key was ever missing. The files on disk are never rewritten.
"""

import copy
from typing import Any

Record = dict[str, Any]

# Before these four keys existed, the name of a recipe decided their values.
_RECIPE_DEFAULTS = {
    "schedule": "adaptive",
    "absolute_loss_gain": False,
    "initial_range": 0.01,
    "only_for": "any",
}
_RECIPE_VALUES_BY_NAME: dict[str, Record] = {
    "fast_tree": {"only_for": "trees"},
    "jiant": {"schedule": "jiant", "only_for": "edges"},
    "hewitt": {
        "schedule": "epochs",
        "absolute_loss_gain": True,
        "initial_range": 0.05,
        "only_for": "trees",
    },
}


def upgrade_record(stored: Record) -> Record:
    """Return a copy of a stored record in the form that this release writes."""
    record = copy.deepcopy(stored)
    if isinstance(record.get("config"), dict):  # Parsing refuses a record without one.
        _complete_recipe(record["config"])
    return record


def _complete_recipe(config: Record) -> None:
    """Fill in the keys for which the recipe's name once stood."""
    recipe = config.get("recipe")
    if isinstance(recipe, dict):
        implied = _RECIPE_DEFAULTS | _RECIPE_VALUES_BY_NAME.get(recipe["name"], {})
        config["recipe"] = implied | recipe
