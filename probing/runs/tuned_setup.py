"""The part of a setup that all analyses of a tuned model and its base have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from probing.models.chat_source import chat_fingerprints
from probing.models.heads.options import Head
from probing.models.lineage import Lineage
from probing.models.model import Model
from probing.runs.result import Setup, UsedModel
from probing.runs.settings import ModelOptions

TABLE_IN_MEMORY = "the table"
"""The `data.test` of a run whose rows were given from Python, which no command can name."""
_KEYS_THAT_LOAD_A_MODEL = (
    "tokenizer",
    "base",
    "max_length",
    "trust_remote_code",
    "dtype",
    "chat_template",
)


@dataclass(frozen=True, kw_only=True)
class TunedSetup(Setup):
    """A run whose model is a tuned one, which is scored by its head and set against its base."""

    base_model: ModelOptions
    base_lineage: Lineage | None = None
    head: Head

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"other_label": self.base_model.label}

    @property
    def models(self) -> list[UsedModel]:
        """The base, and then the tuned model."""
        key = self.fingerprints["base_weights"], self.fingerprints["base_tokenizer"]
        return [UsedModel(key, self.base_model, self.base_lineage), *super().models]


def pair_fingerprints(tuned: Model, base: Model) -> dict[str, str]:
    """Return the fingerprints that a `TunedSetup` has of its two models."""
    base_fingerprints = {f"base_{part}": value for part, value in base.fingerprints.items()}
    return tuned.fingerprints | base_fingerprints | chat_fingerprints(tuned)


def pair_arguments(setup: TunedSetup, more: Mapping[str, object]) -> dict[str, object] | None:
    """Return the keys by which another command loads a run's two models, and then `more`.

    Keys whose value is None are left out. The result is None if either model is edited.
    """
    base, tuned = setup.base_model, setup.config.model
    if base.is_edited or tuned.is_edited:
        return None
    defaults = ModelOptions("")
    arguments: dict[str, object] = {
        # A model in memory must be saved to a folder first.
        "base": "BASE_FOLDER" if base.is_in_memory else base.full_name,
        "tuned": "TUNED_FOLDER" if tuned.is_in_memory else tuned.full_name,
        **more,
    }
    for key in _KEYS_THAT_LOAD_A_MODEL:
        if getattr(tuned, key) != getattr(defaults, key):
            arguments[f"model.{key}"] = getattr(tuned, key)
    if setup.config.behaviour.head != "auto":
        arguments["behaviour.head"] = setup.config.behaviour.head
    return {key: value for key, value in arguments.items() if value is not None}
