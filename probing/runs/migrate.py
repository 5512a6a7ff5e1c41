"""Everything that is known of the formats that earlier releases stored.

`upgrade_record` is applied once, when a record is read, so no other module needs to know that a
key was ever missing. The files on disk are never rewritten.

Three kinds of difference need no code here:

- A setting that was added later has a default under which the product behaves as it did before,
  so parsing fills it in.
- Checksums, counts.json and sources.json may be absent from any run, since users may remove them.
- A probe file of format 1 lacks the tensors of a standardizer, as one of `recipe.standardize=false`
  still does. Erasers, parser heads and a checkpoint's probing.json have had one format only.
"""

import copy
import datetime
from dataclasses import replace
from pathlib import Path
from typing import Any

from probing.errors import ProbingError
from probing.models.chat import ChatTemplate, render_chat_template
from probing.models.model import Model

Record = dict[str, Any]

RETIRED_CAUTIONS = {
    "label_variants": (
        "Some labels differ only in their spelling, and count as different ones.",
        "If they mean the same, repeat the command with data.merge_labels=true.",
    ),
    "stale_lineage": (
        "The model was changed or damaged after its fine-tuning.",
        "Check that it is the checkpoint that you meant.",
    ),
}
"""The cautions that no run gives any more, but that stored records still carry."""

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
_KINDS_WITH_UNITS = ("edge", "tree", "finetune", "locate")


def upgrade_record(stored: Record) -> Record:
    """Return a copy of a stored record in the form that this release writes.

    A part that is damaged is left as it is, for parsing to refuse.
    """
    record = copy.deepcopy(stored)
    record.setdefault("files", {})  # The first release kept no digests of a run's files.
    _complete_recipe(_section(record, "config", "recipe"))
    if record.get("kind") in _KINDS_WITH_UNITS:
        _count_sentences_as_units(_section(record, "data"))
    if record.get("kind") == "edge":
        # F1 was the only headline before a task could name its metric.
        _section(record, "scoring").setdefault("headline", "f1")
    return record


def unrecorded_chat_template(
    record_path: Path, chat_fingerprint: str, model: Model, tokenizer: Any
) -> ChatTemplate | None:
    """Rebuild the chat template of a probe whose record has `model.template=chat` but no template.

    Such a run put every text into the model's own template, as rendered on the day of the run.
    That needs the tokenizer, so it is done when the probe is applied, and not when it is read.
    """
    if model.checkpoint.chat_fingerprint != chat_fingerprint:
        raise ProbingError(
            f"The chat template of {model.name} has changed since this probe was trained. "
            "Pass the model as it was then as model=, or train the probe again."
        )
    day = datetime.date.fromtimestamp(record_path.stat().st_mtime)
    template = render_chat_template(tokenizer, model.name, day)
    if template is None:
        return None
    # Without turn markers, no text is taken for a conversation that is already rendered.
    return replace(template, turn_markers=[])


def _section(record: Record, *keys: str) -> Record:
    """Return the mapping under a path of keys, or a detached empty one if there is none."""
    section: Any = record
    for key in keys:
        section = section.get(key)
        if not isinstance(section, dict):
            return {}
    return section


def _complete_recipe(recipe: Record) -> None:
    """Fill in the keys for which the recipe's name once stood."""
    implied = _RECIPE_DEFAULTS | _RECIPE_VALUES_BY_NAME.get(str(recipe.get("name")), {})
    for key, value in implied.items():
        recipe.setdefault(key, value)


def _count_sentences_as_units(data: Record) -> None:
    """Fill in the `units` of an older record, in which each sentence was its own unit."""
    if "sentences" in data:
        data.setdefault("units", data["sentences"])
