"""The setup and the result of an intervention."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from probing.analyses.intervene.measurements import LayerEffects, Verdict
from probing.analyses.intervene.settings import InterveneSettings
from probing.errors import numbered
from probing.fingerprints import determinants
from probing.metrics.metric import Metric
from probing.models.heads.options import LANGUAGE_MODELS, Head
from probing.models.site import folder_word, naming_part, part_determinants
from probing.runs.result import Identity, Result, Setup, as_record, optional

CONTROLS = ("random", "shuffled")
"""The control edits: one in random directions, and one that is fitted to shuffled labels."""
BITS_OF = dict(zip(LANGUAGE_MODELS, ("masked_lm_bits", "lm_bits"), strict=True))
"""For each kind of language model, what the record calls its loss."""
LABEL_PROBABILITY = Metric.ratio(
    "label_probability",
    "probability of the label",
    lambda counts: counts["label_probability"],
    lambda counts: counts["decisions"],
)
LABEL_LOG_ODDS = Metric.ratio(
    "label_log_odds",
    "log-odds of the label",
    lambda counts: counts["label_log_odds"],
    lambda counts: counts["decisions"],
)
"""Steering is judged by these, since a strong edit of any kind takes a probability to 0 or 1."""


@dataclass(frozen=True, kw_only=True)
class InterveneSetup(Setup):
    """A model, a property that it may use, and the edit that tests whether it does."""

    config: InterveneSettings
    head: Head
    behaviour_data: str
    """A description of the texts on which the model's behaviour is measured."""

    @property
    def task_name(self) -> str:
        return self.config.task.name

    @property
    def task_label(self) -> str:
        return self.marked(self.config.task.label_for(self.config.data.train))

    @property
    def task_at_site(self) -> str:
        """What a sentence calls the task, with the site unless that is the residual stream."""
        return naming_part(self.task_label, self.config.part)

    def identity(self) -> Identity:
        """Add the task, the edit, its site and layers, the check probe, the head and the seed."""
        config = self.config
        shared = {
            "kind": self.kind,
            "task": self.task_name,
            "regression": config.task.is_regression,
            "multi_label": config.task.multi_label,
            "pooler": config.fixed_pooler,
            "intervention": determinants(config.intervention, "samples"),
            "probe": config.convex_head.determinants(),
            "max_length": config.model.max_length,
            **part_determinants(config.part),
        }
        varied = {
            "layers": config.layers and sorted(config.layers),
            "head": as_record(self.head),
            "labels": [config.behaviour.labels, config.behaviour.use_labels],
            "seed": config.seed,
        }
        if self.sampled_prompts:
            varied["samples"] = self.sampled_prompts
        return super().identity() | Identity(shared, varied)

    @property
    def sampled_prompts(self) -> int:
        """How many prompts are continued under steering. Only a causal language model writes."""
        return (self.config.intervention.samples or 0) if self.head.name == "causal_lm" else 0

    @property
    def prefix(self) -> str:
        layers = self.config.layers or ()
        place = f"-layer-{layers[0]}" if len(layers) == 1 else ""
        site = folder_word(self.config.part)
        return f"{self.config.intervention.name}-{self.task_name}{site}{place}"

    @property
    def title(self) -> str:
        config = self.config
        layers = numbered("layer", sorted(config.layers)) if config.layers else "each layer"
        edit = f"{config.intervention.name} at {layers}"
        return f"{self.task_at_site} / {config.model.label} / {edit} / seed {config.seed}"

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"mode": self.config.intervention.name, "site": self.config.site}


@dataclass(frozen=True, kw_only=True)
class InterveneResult(InterveneSetup, Result):
    """A finished intervention."""

    table_names = ("layers", "doses", "samples")

    behaviour_measure: str
    probe_measure: str
    label: str | None = optional()
    """The label towards which the model was steered."""
    rows_used: dict[str, int]
    """How many rows fitted the edit, trained the check probe, and scored that probe."""
    layers: list[LayerEffects]

    @property
    def strongest(self) -> LayerEffects:
        """The layer with the largest effect beyond the controls. Used layers come first."""
        return max(
            self.layers, key=lambda layer: (layer.verdict is Verdict.USED, layer.excess.value)
        )

    @property
    def data_file(self) -> str | None:
        """The name of the user's file of the property, unless the task's label already tells it."""
        if self.config.data.train and self.task_label == self.task_name:
            return PurePath(self.config.data.train).name
        return None

    @property
    def subject(self) -> str:
        edit = self.config.intervention.name
        if self.data_file:
            return f"{self.task_at_site} ({self.data_file}, {edit})"
        return f"{self.task_at_site} ({edit})"
