"""The setup and the result of an intervention."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from probing.analyses.intervene.measurements import Layer, Verdict
from probing.analyses.intervene.settings import InterveneSettings
from probing.analyses.intervene.verdicts import misses_the_output, steers_the_wrong_way
from probing.errors import numbered
from probing.fingerprints import determinants
from probing.metrics.behaviour import MEASURES, title_of
from probing.metrics.intervals import ALPHA
from probing.metrics.metric import Metric
from probing.models.eraser_file import file_name
from probing.models.heads.options import LANGUAGE_MODELS, Head
from probing.runs.result import (
    NO_FINDING,
    Identity,
    Method,
    Point,
    Result,
    Rows,
    Score,
    Setup,
    as_record,
    flat,
    optional,
)
from probing.terminal import print_table, results, shown_score

CONTROLS = ("random", "shuffled")
BITS_OF = dict(zip(LANGUAGE_MODELS, ("masked_lm_bits", "lm_bits"), strict=True))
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
AMOUNTS = {"erase": "rank", "steer": "strength", "neurons": "neurons"}
SHORT_VERDICTS = {
    Verdict.USED: "yes",
    Verdict.UNUSED: "no sign",
    Verdict.UNDECIDED: "undecided",
    Verdict.UNTESTED: "untested",
    Verdict.UNREADABLE: "not readable",
    Verdict.TOO_FEW_ROWS: "too few rows",
}
"""For the column that asks whether the property is used."""

_METHODS = {
    "erase": Method(
        "To test its use, a property was erased from one layer at a time by LEACE",
        ("belrose2023leace", "elazar2021amnesic"),
    ),
    "steer": Method(
        "To test its use, a label's direction was added to one layer at a time",
        ("marks2024geometry",),
    ),
    "neurons": Method(
        "To test its use, the coordinates that best tell a property were set to their means"
    ),
}


@dataclass(frozen=True, kw_only=True)
class InterveneSetup(Setup):
    """A model, a property, and an edit."""

    config: InterveneSettings
    head: Head
    behaviour_data: str

    @property
    def task_name(self) -> str:
        return self.config.task.name

    @property
    def task_label(self) -> str:
        return self.marked(self.config.task.label_for(self.config.data.train))

    def identity(self) -> Identity:
        config = self.config
        return super().identity() | Identity(
            {
                "kind": self.kind,
                "task": self.task_name,
                "regression": config.task.is_regression,
                "multi_label": config.task.multi_label,
                "pooler": config.fixed_pooler,
                "intervention": determinants(config.intervention),
                "probe": config.convex_head.determinants(),
                "max_length": config.model.max_length,
            },
            {
                "layers": config.layers and sorted(config.layers),
                "head": as_record(self.head),
                "labels": [config.behaviour.labels, config.behaviour.use_labels],
                "seed": config.seed,
            },
        )

    @property
    def prefix(self) -> str:
        layers = self.config.layers or ()
        place = f"-layer-{layers[0]}" if len(layers) == 1 else ""
        return f"{self.config.intervention.name}-{self.task_name}{place}"

    @property
    def title(self) -> str:
        config = self.config
        layers = numbered("layer", sorted(config.layers)) if config.layers else "each layer"
        parts = (self.task_label, config.model.label, f"{config.intervention.name} at {layers}")
        return " / ".join(map(str, (*parts, f"seed {config.seed}")))

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"mode": self.config.intervention.name}


@dataclass(frozen=True, kw_only=True)
class InterveneResult(InterveneSetup, Result):
    """A finished intervention."""

    table_names = ("layers", "doses")

    behaviour_measure: str
    probe_measure: str
    label: str | None = optional()
    """Towards which it steered."""
    rows_used: dict[str, int]
    """Those that the edit was fitted on, and that the probe learned from and was scored on."""
    layers: list[Layer]

    @property
    def metric(self) -> Metric:
        return MEASURES["bits" if self.head.name in BITS_OF else self.behaviour_measure]

    @property
    def measure_title(self) -> str:
        kind = {"masked_lm": "masked-LM bits", "causal_lm": "next-token bits"}
        return kind.get(self.head.name) or title_of(self.metric, self.head.name)

    @property
    def gap_title(self) -> str:
        """What the gaps are counted in."""
        return self.change_title + (" per unit of strength" if self.layers[0].curve else "")

    @property
    def change_title(self) -> str:
        """What the change at one dose is counted in."""
        return self.dose_title.replace("probability of", "log-odds of", 1)

    @property
    def dose_title(self) -> str:
        return (
            f"probability of {self.label}"
            if self.layers[0].label_probability
            else self.measure_title
        )

    @property
    def strongest(self) -> Layer:
        """Among those that are used, if any is."""
        return max(self.layers, key=lambda x: (x.verdict is Verdict.USED, x.least_gap.value))

    @property
    def subject(self) -> str:
        train = self.task_label == self.task_name and self.config.data.train
        about = [PurePath(train).name] if train else []
        return f"{self.task_label} ({', '.join([*about, self.config.intervention.name])})"

    def finding(self, name: str) -> str:
        """State the verdict of each layer, and then what each verdict rests on."""
        if self.is_generated:
            return NO_FINDING
        by_verdict = defaultdict[Verdict, list[Layer]](list)
        for layer in self.layers:
            by_verdict[layer.verdict].append(layer)
        verdicts = [verdict for verdict in Verdict if verdict in by_verdict]
        clauses = (f"{verdict} at {_numbers(by_verdict[verdict])}" for verdict in verdicts)
        reasons = (self._reason(verdict, by_verdict[verdict]) for verdict in verdicts)
        return " ".join([f"In {name}, {self.subject} is {'; '.join(clauses)}.", *reasons])

    def _reason(self, verdict: Verdict, layers: Sequence[Layer]) -> str:
        at = f"At {_numbers(layers)}"
        if verdict is Verdict.USED:
            return self._largest_effect()
        if layers[0].change is None and verdict in (Verdict.UNUSED, Verdict.UNREADABLE):
            return f"{at}, the stored verdict only means that a test found nothing. Run it again."
        if verdict is Verdict.UNUSED:
            margin = max(dose.margin or 0 for layer in layers for dose in layer.all_doses)
            return f"{at}, the edit changes {self.change_title} by under {margin:.2g}."
        if verdict is Verdict.UNDECIDED:
            return _why_undecided(layers)
        if verdict is Verdict.UNTESTED:
            return self._why_untested(layers)
        if verdict is Verdict.UNREADABLE:
            return f"{at}, a linear probe is shown to score close to chance."
        return (
            f"{at}, a probe is shown neither to beat chance nor to be at chance; more training and "
            "test rows may decide."
        )

    def _largest_effect(self) -> str:
        """Its interval is widened for being chosen among the layers and doses."""
        layer = self.strongest
        gap = layer.least_gap
        choices = sum(1 if x.curve else len(x.all_doses) for x in self.layers)
        half = gap.estimate.half_width(ALPHA / choices)
        widened = replace(gap, interval=[gap.value - half, gap.value + half])
        allowance = f", allowing for the choice among {choices}" if choices > 1 else ""
        return (
            f"The effect beyond both controls is largest at layer {layer.layer}: "
            f"{widened.shown()} in {self.gap_title}{allowance}."
        )

    def _why_untested(self, layers: Sequence[Layer]) -> str:
        missed = [layer for layer in layers if misses_the_output(layer)]
        leaky = [layer for layer in layers if not misses_the_output(layer)]
        sentences = []
        if missed:
            sentences.append(f"At {_numbers(missed)}, the edit does not reach the output.")
        if leaky:
            is_erased = self.config.intervention.name == "erase"
            remedy = "training rows, or a higher rank," if is_erased else "intervention.neurons"
            sentences.append(
                f"At {_numbers(leaky)}, the edit is not shown to remove the property; more "
                f"{remedy} would remove more."
            )
        return " ".join(sentences)

    def scores(self) -> list[Score]:
        return [Score("strongest", "layer", self.strongest.layer), *self.strongest.scores()]

    def rows(self) -> Rows:
        return self.tables()["layers"]

    def tables(self) -> dict[str, Rows]:
        measure = {"behaviour_measure": self.behaviour_measure}
        layers = [
            {"layer": x.layer, "amount": x.amount, "verdict": str(x.verdict)}
            | measure
            | flat(x.scores())
            for x in self.layers
        ]
        doses = [
            {"layer": layer.layer, "amount": dose.amount} | flat(dose.scores())
            for layer in self.layers
            for dose in layer.doses or ()
        ]
        return {"layers": layers} | ({"doses": doses} if doses else {})

    def shown_tables(self) -> dict[str, Rows]:
        return {self.finding(str(self.config.model.label)): list(map(self._cells, self.layers))}

    def curves(self) -> list[Point]:
        """The layer stands in for the step."""
        return [{"step": layer.layer, **flat(layer.scores())} for layer in self.layers]

    def methods(self) -> list[Method]:
        options = self.config.intervention
        controls = (
            f"The effect on {self.gap_title} was set against {options.draws} random edits and "
            f"{options.draws} that were fitted to shuffled labels"
        )
        return [_METHODS[options.name], Method(controls)]

    def print_scores(self, folder: Path) -> None:
        name, first = self.config.intervention.name, self.layers[0]
        if first.curve:
            measured = f"the change in {self.gap_title} on {self.behaviour_data}"
        else:
            measured = (
                f"{self.measure_title} on {self.behaviour_data}, where the intact model has "
                f"{shown_score(first.behaviour.intact)}"
            )
        results.print(
            f"The probe's {self.probe_measure}, where the baseline has "
            f"{shown_score(first.probe.majority)}; and {measured}:"
        )
        rows = list(map(self._cells, self.layers))
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        for layer in self.layers:
            if layer.readability and layer.readability.score is not None:
                results.print(
                    f"At layer {layer.layer}, a probe with more training rows has "
                    f"{layer.readability.measure} {layer.readability.score:.3f}; over chance, "
                    f"{layer.readability.above_chance.shown()}."
                )
        if doses := self.strongest.doses:
            results.print(f"At layer {self.strongest.layer}, {self.dose_title}:")
            arms = ((x.amount, vars(x.label_probability or x.behaviour)) for x in doses)
            header = [AMOUNTS[name], "intact", "edited", *CONTROLS]
            print_table(header, [[f"{x:g}", *map(shown_score, of.values())] for x, of in arms])
        results.print(self.finding(str(self.config.model.label)))
        if name == "erase":
            eraser = folder / file_name(self.strongest.layer)
            results.print(f"To probe the erased model, add: model.erase={eraser}")

    def _cells(self, layer: Layer) -> dict[str, str]:
        """Return the layer's row of the printed table, with the figures that decide its verdict."""
        dose = layer.clearest_dose
        cells = {
            "layer": str(layer.layer),
            AMOUNTS[self.config.intervention.name]: "all" if layer.curve else f"{dose.amount:g}",
            "probe": f"{layer.probe.before:.3f}",
        }
        if self.config.intervention.name != "steer":  # A shift leaves a refitted probe as it was.
            cells["after"] = f"{layer.probe.after:.3f}"
        if layer.probe_at_head:
            at_head = layer.probe_at_head
            cells["at the head"] = f"{at_head.before:.2f}, {at_head.after:.2f}"
        arms = layer.curve.slopes if layer.curve else dose.behaviour
        cells |= {name: f"{getattr(arms, name):.3f}" for name in ("edited", *CONTROLS)}
        cells["beyond both, 95%"] = layer.least_gap.shown()
        cells["used"] = SHORT_VERDICTS[layer.verdict]
        return cells


def _why_undecided(layers: Sequence[Layer]) -> str:
    contrary = [layer for layer in layers if steers_the_wrong_way(layer)]
    unclear = [layer for layer in layers if not steers_the_wrong_way(layer)]
    sentences = []
    if contrary:
        sentences.append(
            f"At {_numbers(contrary)}, some strength moves the output the wrong way, so the "
            "direction may carry more than the label; more training rows may decide."
        )
    if unclear:
        sentences.append(
            f"At {_numbers(unclear)}, the edit is shown neither to beat both controls nor to be "
            "harmless; more behaviour.texts or intervention.draws may decide."
        )
    return " ".join(sentences)


def _numbers(layers: Sequence[Layer]) -> str:
    return numbered("layer", [layer.layer for layer in layers])
