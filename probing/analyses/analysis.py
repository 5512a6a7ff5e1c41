"""The interface of an analysis, and what it is given. docs/architecture.md shows how to add one."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from probing.data.corpus import Corpus
from probing.data.loader import Frames
from probing.data.options import DataOptions
from probing.data.prepared_corpus import prepared_corpus
from probing.data.task import Task
from probing.models.model import Model
from probing.runs.folder import progress_path, writing
from probing.runs.result import Cost, CurvePoint, Panels, Result, Setup, extended
from probing.runs.series import OptionsOf
from probing.runs.settings import ModelOptions
from probing.runs.sweep import Sweep
from probing.terminal import Notes, results

SetupT = TypeVar("SetupT", bound=Setup, covariant=True)
CorpusT = TypeVar("CorpusT", covariant=True)
ResultT = TypeVar("ResultT", bound=Result)

Builder = Callable[..., Any]
"""Builds an object from its settings, which hold `_target_`, and from keyword arguments."""
SectionMaker = Callable[[Any], Any]
"""Takes a report's `Catalogue`, and returns one `Section` of the report."""


@dataclass(frozen=True)
class Loaders:
    """The functions by which a run gets what its settings name. A study passes caching ones."""

    build: Builder
    corpus: Callable[[Task, DataOptions, Notes, Sequence[str]], Corpus] = prepared_corpus
    """Loads a task's corpus. Its last argument lists the files of `transfer.data`."""
    model: Callable[[ModelOptions, str], Model] = ModelOptions.find
    """Finds a model's files, without loading its weights."""
    sweep: Sweep = field(default_factory=Sweep)
    options: OptionsOf = ModelOptions
    """Turns a model's name, such as a preset's, into its options."""
    frames: Frames = field(default_factory=dict)
    """The tables that were passed in memory, by the names that the settings use for them."""


@dataclass(frozen=True)
class Inputs(Generic[SetupT, CorpusT]):
    """What a run starts from. Preparing it needs no torch, so a finished run is found quickly."""

    setup: SetupT
    corpus: CorpusT
    models: Sequence[Model]
    """The models, with any control's edits. It is empty if a file of vectors stands for them."""
    build: Builder
    notes: Notes


@dataclass(frozen=True)
class Job:
    """A run that is being computed: where it writes, where it logs, and when it started."""

    inputs: Inputs[Setup, object]
    folder: Path
    """Where the run's files will be once it has finished."""
    staged: Path
    """Where they are written until then."""
    log: Callable[[CurvePoint], None]
    """Adds a point to W&B's curves."""
    started: float
    """The value of `time.monotonic()` at the run's start."""

    @property
    def run_id(self) -> str:
        """The name that the run's identity gives it."""
        return self.inputs.setup.identity().name

    @property
    def scratch(self) -> Path:
        """A folder that outlives a killed run, and is deleted when the run finishes."""
        return progress_path(self.folder)

    @contextmanager
    def files(self) -> Iterator[Path]:
        """Yield the folder for the result's files, which will appear together or not at all."""
        with writing(self.folder):
            self.staged.mkdir(parents=True, exist_ok=True)
            yield self.staged

    def result(
        self, result_class: type[ResultT], precision: str, encoded_pieces: int, **measured: Any
    ) -> ResultT:
        """Return the run's result: its setup, notes and cost, and the fields in `measured`.

        `encoded_pieces` is the number of tokens that went through the model.
        """
        seconds = round(time.monotonic() - self.started, 1)
        return extended(
            self.inputs.setup,
            result_class,
            **measured,
            run_id=self.run_id,
            precision=precision,
            notes=self.inputs.notes.entries,
            cost=Cost(encoded_pieces, seconds),
        )


@dataclass(frozen=True)
class Forecast:
    """A rough estimate of what a run would cost."""

    tokens: Mapping[int, int]
    """The number of tokens in each of the model's inputs, by its hash, since runs share inputs."""
    seconds_per_token: float
    """The time that encoding one token takes."""
    bytes_per_token: float
    """The room that one token's stored activations take."""
    training_seconds: float = 0
    fits_budget: bool = True
    """Whether the activations fit into the feature store's budget."""


class Analysis(Protocol):
    """One kind of run. No code outside its folder asks which kind a run has.

    The folder's `summary.py` describes a finished run; see `probing.reporting.summary`.
    """

    kind: ClassVar[str]
    version: ClassVar[int]
    """Raised whenever a change moves its results, so that old ones are not taken for new ones."""
    result: ClassVar[type[Result]]
    """The class that its records are parsed into, which also states a run's identity."""
    panels: ClassVar[Panels] = Panels()

    def takes(self, settings: object) -> bool:
        """Return whether a command's settings ask for this analysis."""

    def prepare(self, settings: Any, loaders: Loaders, notes: Notes) -> Inputs[Setup, Any]:
        """Read the data and find the models, without importing torch."""

    def compute(self, inputs: Inputs[Any, Any], job: Job) -> Result:
        """Run the analysis, write its files, and return its result."""

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        """Return the makers of its part of a report. One that several analyses list runs once."""

    def forecast(self, inputs: Inputs[Any, Any]) -> Forecast | None:
        """Return the run's estimated cost for a study's plan, or None if there is no estimate."""
        return None

    def preview(self, inputs: Inputs[Any, Any]) -> None:
        """Print what the run would do, for `probing.check`."""
        results.print(f"\n{inputs.setup.title}\nData: {inputs.setup.data.description}")
