"""The part of a setup that all analyses of a tuned model and its base have."""

from dataclasses import dataclass
from typing import Any

from probing.models.chat_source import chat_fingerprints
from probing.models.heads.options import Head
from probing.models.lineage import Lineage
from probing.models.model import Model
from probing.runs.result import Setup, UsedModel
from probing.runs.settings import ModelOptions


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
