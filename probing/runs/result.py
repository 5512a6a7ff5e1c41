"""A run as typed values: what it is, what names it, and what it found.

Each analysis extends `Setup` and `Result`. Their fields are the keys of result.json. All that is
shown of a run, in the terminal, in W&B, in `load_results` or in a report, is asked of these.
"""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from probing import fingerprints
from probing.models.lineage import Lineage
from probing.runs.migrate import RETIRED_CAUTIONS
from probing.runs.settings import ModelOptions
from probing.terminal import Note, print_table, shown_score
from probing.version import __version__

T = TypeVar("T")
Rows = list[dict[str, Any]]
Point = dict[str, int | float]
"""A step of a run's curves."""

CAUTIONS = {
    "at_baseline": "are not shown to beat their baseline, so they support no finding",
    "at_text_baseline": "are not shown to beat their texts' lengths or words alone",
    "few_targets": "are scored on few independent examples, so only large differences can show",
    "one_class": "are scored on a split that holds only one label",
    "limit_dropped_labels": "lost labels to data.limit",
    "coarse_precision": "were told to use bf16, which blurs some models' vectors",
    "hit_step_cap": "stopped at a cap on steps, so their scores may be too low",
    "unplaced_targets": "have pairs of spans that fit no window, which count as misses",
    "no_test": "have no test split, so they report dev, which chose the probe and so flatters it",
    "dominant_type": "have random labels that one word type dominates, so selectivity says little",
    "no_punctuation": "found no punctuation to leave out of their tree scores",
    "unused_gpu": "ran on the CPU beside a GPU that PyTorch could not use",
    "maybe_trained_on": "may score a model on what it was trained on",
    "other_base": "revert a model to one that does not seem to be its base",
    "leaky_erasure": "erased a property only in part, so its use may go unseen",
    **RETIRED_CAUTIONS,
}
"""The notes that change what a score means, and so stand beside it: "N runs ..."."""

GENERATED_SAMPLE = "generated sample"
NO_FINDING = "This run used the generated sample, so it supports no finding about the model."

_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "torchmetrics", "numpy")


@dataclass(frozen=True)
class Identity:
    """What determines a run's result. It names the run, and says which runs compare."""

    shared: Mapping[str, Any]
    """Runs are averaged or subtracted only if they agree in this."""
    varied: Mapping[str, Any]
    """What may differ between such runs: the model, the seed, the layer."""
    implied: Mapping[str, Any] = field(default_factory=dict)
    """Must agree too, but is no part of the name, since the rest determines it."""

    @property
    def name(self) -> str:
        return fingerprints.of_values([merged(self.shared, self.varied)])[:16]

    @property
    def condition(self) -> dict[str, Any]:
        return merged(self.shared, self.implied)

    def __or__(self, other: "Identity") -> "Identity":
        parts = ("shared", "varied", "implied")
        return Identity(*(merged(getattr(self, x), getattr(other, x)) for x in parts))


@dataclass(frozen=True)
class Score:
    """One number of a run, such as the `f1` of `dev`."""

    group: str
    name: str
    value: float | None
    is_headline: bool = False
    interval: Sequence[float | None] | None = None
    """Its 95% interval. Two Nones stand for one that these data are too few to give."""
    site: str | None = None
    """Where in the model it was measured, such as "layer 3"."""

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}"


@dataclass(frozen=True)
class UsedModel:
    """A model of a run, before any control."""

    key: tuple[str, str]
    """The fingerprints of the weights and of the tokenizer."""
    options: ModelOptions
    lineage: Lineage | None


@dataclass(frozen=True)
class BaseClue:
    """Why a run's model may be the base of the others."""

    reason: str
    is_weak: bool = False


@dataclass(frozen=True)
class Method:
    """A sentence without its full stop, and the keys in reporting/references.bib that it cites."""

    text: str
    cites: tuple[str, ...] = ()


@dataclass(frozen=True)
class Panels:
    """An analysis's part of the W&B workspace."""

    figures: Sequence[str] = ()
    tables: Sequence[str] = ()
    bars: Sequence[str] = ()
    lines: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    """By the title of their section and that of their x axis."""


def optional() -> Any:
    """A field that the record has only if it is not None."""
    return field(default=None, metadata={"optional": True})


@dataclass(frozen=True, kw_only=True)
class Data:
    """What a run read."""

    corpus: str
    description: str
    sentences: dict[str, int]
    units: dict[str, int] | None = optional()
    """The independent units of each split, which its intervals resample. Older records lack it."""


@dataclass(frozen=True)
class Cost:
    """What a run took."""

    encoded_pieces: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What is known of a run before it is computed, and without torch."""

    kind: str
    config: Any
    """The command's typed settings."""
    fingerprints: dict[str, str]
    versions: dict[str, str | int]
    data: Data
    lineage: Lineage | None = None

    def identity(self) -> Identity:
        """An analysis adds its own settings to this."""
        models = dict(self.fingerprints)
        shared = {"data": models.pop("data")}
        if "code" in models:
            shared["code"] = models.pop("code")
        return Identity(
            {"method": self.versions["method"], "fingerprints": shared},
            {
                "fingerprints": models,
                "corpus": self.data.corpus,
                "precision": self.config.precision,
            },
        )

    @property
    def prefix(self) -> str:
        """Of its folder's name."""
        return self.kind

    @property
    def task_name(self) -> str:
        return self.kind

    @property
    def task_label(self) -> str:
        """What tables call the task."""
        return self.marked(self.task_name)

    @property
    def is_generated(self) -> bool:
        """Whether it ran on the generated sample, which supports no finding about a model."""
        return self.data.corpus == "sample"

    def marked(self, name: str) -> str:
        """Return a name as it is displayed: on the generated sample, it says so."""
        return f"{name} ({GENERATED_SAMPLE})" if self.is_generated else name

    @property
    def corpus_label(self) -> str:
        """What tables call the corpus."""
        return GENERATED_SAMPLE if self.is_generated else self.data.corpus

    @property
    def title(self) -> str:
        return f"{self.task_label} / {self.config.model.label} / seed {self.config.seed}"

    def fields(self) -> dict[str, Any]:
        """What runs are sorted by, in W&B and in `load_results`. Every kind has these keys."""
        return {
            "kind": self.kind,
            "model_label": self.config.model.label,
            "other_label": None,
            "task_name": self.task_name,
            "task_label": self.task_label,
            "corpus": self.data.corpus,
            "mode": None,
            "control_name": "none",
            "is_mdl": False,
            "seed": self.config.seed,
            "step": self.config.model.step,
        }

    @property
    def models(self) -> list[UsedModel]:
        key = self.fingerprints["weights"], self.fingerprints["tokenizer"]
        return [UsedModel(key, self.config.model, self.lineage)]


@dataclass(frozen=True, kw_only=True)
class Result(Setup):
    """A finished run."""

    table_names: ClassVar[tuple[str, ...]] = ()
    """All that `csv_tables` may hold, so that those of a replaced result can be removed."""
    media: ClassVar[Mapping[str, str]] = {}
    """The run's files that W&B shows, by their name there."""

    run_id: str
    precision: str
    notes: list[Note]
    cost: Cost

    def scores(self) -> Sequence[Score]:
        """Its single numbers."""
        raise NotImplementedError

    def brief(self) -> str:
        """For a line of a sweep's table."""
        shown = [score for score in self.scores() if score.is_headline] or self.scores()[:2]
        text = "  ".join(f"{score.key} {shown_score(score.value)}" for score in shown)
        return self.marked(text)

    def print_scores(self, folder: Path) -> None:
        """The middle of the summary that ends a run."""
        print_table(["score", "value"], [[x.key, shown_score(x.value)] for x in self.scores()])

    def shown_tables(self) -> dict[str, Rows]:
        """For a notebook, by their titles."""
        return {self.title: [{"score": x.key, "value": x.value} for x in self.scores()]}

    def rows(self) -> Rows:
        """For `load_results`: one, or one for each layer."""
        return [flat(self.scores())]

    def tables(self) -> dict[str, Rows]:
        """For W&B."""
        return {}

    def csv_tables(self) -> dict[str, Rows]:
        """For `logger=csv`."""
        return self.tables()

    def curves(self) -> list[Point]:
        """What the run logged as it went, to send a stored run to W&B."""
        return []

    def logged(self, folder: Path) -> dict[str, Any]:
        """W&B's summary."""
        return {
            **flat(self.scores()),
            **{f"cost/{key}": value for key, value in as_record(self.cost).items()},
            "loss": None,
            "corpus": self.data.description,
            "precision": self.precision,
            "notes": [note.message for note in self.notes],
        }

    def tolerates(self, changed: Path) -> bool:
        """Whether the result still holds when this file differs from what the run wrote."""
        return False

    def require_whole(self, folder: Path) -> None:
        """Refuse a stored run that has lost what it was run for."""

    @property
    def subject(self) -> str:
        """What a report calls the row that it belongs to."""
        return self.task_label

    @property
    def base_clue(self) -> BaseClue | None:
        return None

    def cautions(self) -> list[str]:
        """For a report, each to follow "N runs"."""
        kinds = {note.kind for note in self.notes}
        found = [text for kind, text in CAUTIONS.items() if kind in kinds]
        if self.is_generated:
            found.append("use the generated sample, so they support no finding about a model")
        smallest = min(self.data.sentences.values())
        if any(note.kind == "overlap" and note.count > smallest / 10 for note in self.notes):
            found.append("share over a tenth of their dev or test sentences with another split")
        return found

    def methods(self) -> list[Method]:
        """Its sentences for a paper's methods section."""
        return []


def extended(known: Any, kind: type[T], **more: Any) -> T:
    """A dataclass as an instance of one that has more fields."""
    return kind(**vars(known) | more)


def scores_of(
    groups: Mapping[str, Mapping[str, Any]],
    prefix: str = "",
    headline: str | None = None,
    intervals: Mapping[str, Mapping[str, Sequence[float] | None]] | None = None,
) -> list[Score]:
    """Return a score for each single number in each group. Lists are skipped.

    `prefix` goes before each group's name, and `headline` names the scores that are headlines.
    `intervals` has the same layout as `groups`.
    """
    scores = []
    for group, values in groups.items():
        group_intervals = (intervals or {}).get(group, {})
        for name, value in values.items():
            if isinstance(value, list):
                continue
            interval = (group_intervals[name] or (None, None)) if name in group_intervals else None
            scores.append(Score(prefix + group, name, value, name == headline, interval))
    return scores


def flat(scores: Sequence[Score]) -> dict[str, Any]:
    """Return the scores under keys such as `dev/f1`, and then the ends of their intervals."""
    values = {score.key: score.value for score in scores}
    for score in scores:
        if score.interval is not None:
            values |= interval_columns(score.key, score.interval)
    return values


def interval_columns(name: str, interval: Sequence[float | None] | None) -> dict[str, float | None]:
    """Return the ends of an interval under the keys `NAME_low` and `NAME_high`."""
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def versions(method: int) -> dict[str, str | int]:
    """Of the method, and of the libraries that are installed."""
    own: dict[str, str | int] = {"probing": __version__, "method": method}
    return own | {"python": platform.python_version()} | {x: version(x) for x in _LIBRARIES}


def as_record(value: Any) -> Any:
    """As JSON holds it."""
    if is_dataclass(value):
        present = (f for f in fields(value) if not _is_absent(value, f))
        return {f.name: as_record(getattr(value, f.name)) for f in present}
    if isinstance(value, Mapping):
        return {key: as_record(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_record, value))
    return value.tolist() if hasattr(value, "tolist") else value  # numpy's and torch's.


def _is_absent(holder: Any, of: Any) -> bool:
    return bool(of.metadata.get("optional")) and getattr(holder, of.name) is None


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Join two nested mappings. Where both have a value, that of the second wins."""
    nested = {
        key: merged(first[key], value)
        for key, value in second.items()
        if isinstance(value, Mapping) and isinstance(first.get(key), Mapping)
    }
    return {**first, **second, **nested}
