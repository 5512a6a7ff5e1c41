"""A run as typed data: its setup, the identity that names it, and its result.

Each analysis extends `Setup` and `Result`, whose fields are the keys of result.json. They show
nothing themselves: the analysis's `summary.py` describes a result, and the writers show that.
"""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from probing import fingerprints
from probing.models.lineage import Lineage
from probing.runs.settings import ModelOptions
from probing.terminal import Note
from probing.version import __version__

T = TypeVar("T")
CurvePoint = dict[str, int | float]
"""One point of a run's curves: its `step`, and the value of each curve at that step."""

GENERATED_SAMPLE = "generated sample"
NO_FINDING = "This run used the generated sample, so it supports no finding about the model."
TURNS_READ_TITLES = {"reply": "the replies", "prompt": "the prompts", "all": "the turns"}
"""What sentences call the part of conversations that each value of `task.tokens` reads."""

_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "numpy")


@dataclass(frozen=True)
class Identity:
    """All that determines a run's result. It names the run, and says which runs compare."""

    shared: Mapping[str, Any]
    """Runs are averaged or subtracted only if they agree in this."""
    varied: Mapping[str, Any]
    """What may differ between such runs, such as the model, the seed and the layer."""
    implied: Mapping[str, Any] = field(default_factory=dict)
    """Such runs must agree in this too. It is no part of the name, since the rest determines it."""

    @property
    def name(self) -> str:
        """The hash that ends the name of the run's folder."""
        return fingerprints.of_values([merged(self.shared, self.varied)])[:16]

    @property
    def condition(self) -> dict[str, Any]:
        """All that must be equal for two runs to be compared."""
        return merged(self.shared, self.implied)

    def __or__(self, other: "Identity") -> "Identity":
        """Return an identity with the entries of both. Where both have one, the other's wins."""
        return Identity(
            merged(self.shared, other.shared),
            merged(self.varied, other.varied),
            merged(self.implied, other.implied),
        )


@dataclass(frozen=True)
class UsedModel:
    """One of a run's models, as it was before any control changed it."""

    key: tuple[str, str]
    """The fingerprints of the weights and of the tokenizer."""
    options: ModelOptions
    lineage: Lineage | None
    is_in_training: bool = False
    """Whether it was seen only inside a training, so that no command can be given its files."""


@dataclass(frozen=True)
class BaseClue:
    """A reason to think that a run's first model is the base that the others were tuned from."""

    reason: str
    is_weak: bool = False


@dataclass(frozen=True)
class Method:
    """A sentence for the methods paragraph of a report."""

    text: str
    """It has no full stop, since its citations come first."""
    cites: tuple[str, ...] = ()
    """Keys in reporting/references.bib."""


@dataclass(frozen=True)
class Panels:
    """What an analysis adds to the W&B workspace."""

    figures: Sequence[str] = ()
    tables: Sequence[str] = ()
    """These two hold the names of a report's figures and tables."""
    bars: Sequence[str] = ()
    """The keys of the scores that get a bar chart."""
    lines: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    """The keys of the curves to plot, by the titles of their section and of their x axis."""


def optional() -> Any:
    """Return a dataclass field that defaults to None, and that the record leaves out if it is."""
    return field(default=None, metadata={"optional": True})


@dataclass(frozen=True, kw_only=True)
class Data:
    """The data that a run read, with the number of sentences or texts in each split."""

    corpus: str
    description: str
    sentences: dict[str, int]
    units: dict[str, int] | None = optional()
    """The number of independent units in each split, if the run's intervals resample those."""
    turns_read: str | None = optional()
    """For conversations, the value of `task.tokens`."""


@dataclass(frozen=True)
class Cost:
    """What it took to compute a run."""

    encoded_pieces: int
    """The number of tokens that went through the model."""
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that is known of a run before it is computed, and without importing torch."""

    kind: str
    config: Any
    """The command's typed settings."""
    fingerprints: dict[str, str]
    versions: dict[str, str | int]
    data: Data
    lineage: Lineage | None = None

    def identity(self) -> Identity:
        """Return what determines the result. Each analysis adds its own settings to this."""
        model_fingerprints = dict(self.fingerprints)
        shared_fingerprints = {"data": model_fingerprints.pop("data")}
        if "code" in model_fingerprints:
            shared_fingerprints["code"] = model_fingerprints.pop("code")
        shared: dict[str, Any] = {
            "method": self.versions["method"],
            "fingerprints": shared_fingerprints,
        }
        if self.data.turns_read:
            shared["turns_read"] = self.data.turns_read
            shared["rendered_by"] = self.fingerprints.get("chat")
        return Identity(
            shared=shared,
            varied={
                "fingerprints": model_fingerprints,
                "corpus": self.data.corpus,
                "precision": self.config.precision,
            },
        )

    @property
    def prefix(self) -> str:
        """The start of the name of the run's folder."""
        return self.kind

    @property
    def task_name(self) -> str:
        """The task's name in the settings, or the run's kind if it has no task."""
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
        """Return a name with "(generated sample)" after it, if the run used that sample."""
        return f"{name} ({GENERATED_SAMPLE})" if self.is_generated else name

    @property
    def corpus_label(self) -> str:
        """What tables call the corpus."""
        return GENERATED_SAMPLE if self.is_generated else self.data.corpus

    @property
    def title(self) -> str:
        """The run's name for people, in the terminal and in W&B."""
        return f"{self.task_label} / {self.config.model.label} / seed {self.config.seed}"

    def fields(self) -> dict[str, Any]:
        """Return the flat values by which runs are sorted. All kinds of run share the keys."""
        return {
            "kind": self.kind,
            "model_label": self.config.model.label,
            "other_label": None,
            "task_name": self.task_name,
            "task_label": self.task_label,
            "corpus": self.data.corpus,
            "mode": None,
            "site": None,
            "control_name": "none",
            "is_mdl": False,
            "seed": self.config.seed,
            "step": self.config.model.step,
        }

    @property
    def models(self) -> list[UsedModel]:
        """All the models that the run uses."""
        key = self.fingerprints["weights"], self.fingerprints["tokenizer"]
        return [UsedModel(key, self.config.model, self.lineage)]


@dataclass(frozen=True, kw_only=True)
class Result(Setup):
    """A finished run: its setup, and what it measured."""

    table_names: ClassVar[tuple[str, ...]] = ()
    """The names of all CSV files that such a run may have, which go when its result is replaced."""

    run_id: str
    precision: str
    notes: list[Note]
    cost: Cost

    def tolerates(self, changed: Path) -> bool:
        """Return whether the result still holds when this file differs from what the run wrote."""
        return False

    def require_whole(self, folder: Path) -> None:
        """Raise an error if a stored run's folder has lost a file that the run was made for."""

    @property
    def subject(self) -> str:
        """The name of the row to which the run belongs in a report's tables."""
        return self.task_label

    @property
    def base_clue(self) -> BaseClue | None:
        """The reason, if any, for which this run suggests that its model is the base."""
        return None


def extended(instance: Any, subclass: type[T], **added_fields: Any) -> T:
    """Return a dataclass instance as an instance of a subclass, given the fields that this adds."""
    return subclass(**vars(instance) | added_fields)


def versions(method: int) -> dict[str, str | int]:
    """Return the versions that a record keeps: this package's, the method's and the libraries'."""
    return {
        "probing": __version__,
        "method": method,
        "python": platform.python_version(),
        **_library_versions(),
    }


@cache
def _library_versions() -> dict[str, str]:
    """Look the versions up once, since a study's plan asks for each of its jobs."""
    return {library: version(library) for library in _LIBRARIES}


def as_record(value: Any) -> Any:
    """Return a value, such as a result, as the dicts, lists and numbers that JSON can hold."""
    if is_dataclass(value):
        record = {}
        for attribute in fields(value):
            content = getattr(value, attribute.name)
            if content is not None or not attribute.metadata.get("optional"):
                record[attribute.name] = as_record(content)
        return record
    if isinstance(value, Mapping):
        return {key: as_record(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_record(item) for item in value]
    if hasattr(value, "tolist"):  # An array or a scalar of numpy or torch.
        return value.tolist()
    return value


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Join two nested mappings. Where both have a value, that of the second wins."""
    nested = {
        key: merged(first[key], value)
        for key, value in second.items()
        if isinstance(value, Mapping) and isinstance(first.get(key), Mapping)
    }
    return {**first, **second, **nested}
