"""What an analysis is, and what it is given. docs/architecture.md shows how to add one."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from probing.data.corpus import Corpus
from probing.data.loader import Frames
from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus
from probing.data.task import Task
from probing.models.model import Model
from probing.runs.folder import progress_path, writing
from probing.runs.result import Cost, Panels, Point, Result, Setup, extended
from probing.runs.series import OptionsOf
from probing.runs.settings import ModelOptions
from probing.runs.sweep import Sweep
from probing.terminal import Notes, results

S = TypeVar("S", bound=Setup, covariant=True)
C = TypeVar("C", covariant=True)
R = TypeVar("R", bound=Result)

Builder = Callable[..., Any]
"""Builds an object from its settings, which hold `_target_`, and keyword arguments."""
SectionMaker = Callable[[Any], Any]
"""From a report's `Catalogue` to one of its `Section`s."""


@dataclass(frozen=True)
class Loaders:
    """How a run gets what its settings name. Those of a study remember what they found."""

    build: Builder
    corpus: Callable[[Task, DataOptions, Notes, Sequence[str]], Corpus] = load_corpus
    """Its last argument has the files for transfer."""
    model: Callable[[ModelOptions, str], Model] = ModelOptions.find
    sweep: Sweep = field(default_factory=Sweep)
    options: OptionsOf = ModelOptions
    frames: Frames = field(default_factory=dict)


@dataclass(frozen=True)
class Inputs(Generic[S, C]):
    """What a run starts from. Finding it needs no torch, so a finished run is found quickly."""

    setup: S
    corpus: C
    models: Sequence[Model]
    """With the edits of any control. None, if a file of vectors stands for the model."""
    build: Builder
    notes: Notes


@dataclass(frozen=True)
class Job:
    """A run that is being computed."""

    inputs: Inputs[Setup, object]
    folder: Path
    """Where its files will be once it has finished."""
    staged: Path
    log: Callable[[Point], None]
    started: float

    @property
    def run_id(self) -> str:
        return self.inputs.setup.identity().name

    @property
    def scratch(self) -> Path:
        """A folder that outlives a killed run, and goes when the run finishes."""
        return progress_path(self.folder)

    @contextmanager
    def files(self) -> Iterator[Path]:
        """The folder in which to write the result's files. They appear together, or not at all."""
        with writing(self.folder):
            self.staged.mkdir(parents=True, exist_ok=True)
            yield self.staged

    def result(self, kind: type[R], precision: str, encoded_pieces: int, **found: Any) -> R:
        """The run's setup, with what was found."""
        seconds = round(time.monotonic() - self.started, 1)
        return extended(
            self.inputs.setup,
            kind,
            **found,
            run_id=self.run_id,
            precision=precision,
            notes=self.inputs.notes.entries,
            cost=Cost(encoded_pieces, seconds),
        )


@dataclass(frozen=True)
class Forecast:
    """Roughly what a run would cost."""

    pieces: Mapping[int, int]
    """Of each of the encoder's inputs, by its hash, since runs share them."""
    piece_seconds: float
    piece_bytes: float
    training_seconds: float = 0
    fits_budget: bool = True


class Analysis(Protocol):
    """One kind of run. Nothing outside its folder asks which kind it has."""

    kind: ClassVar[str]
    version: ClassVar[int]
    """Raised whenever a change moves its results, so that old ones are not taken for new ones."""
    result: ClassVar[type[Result]]
    """What its records are parsed into. That states the identity, and gives the scores."""
    panels: ClassVar[Panels] = Panels()

    def takes(self, settings: object) -> bool:
        """Whether a command's settings ask for this analysis."""

    def prepare(self, settings: Any, loaders: Loaders, notes: Notes) -> Inputs[Setup, Any]:
        """Read the data and find the models, without torch."""

    def compute(self, inputs: Inputs[Any, Any], job: Job) -> Result:
        """Write the run's files, and return its result."""

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        """Its part of a report. One that several analyses give is made once."""

    def forecast(self, inputs: Inputs[Any, Any]) -> Forecast | None:
        """For a study's plan."""
        return None

    def preview(self, inputs: Inputs[Any, Any]) -> None:
        """For `probing.check`."""
        results.print(f"\n{inputs.setup.title}\nCorpus: {inputs.setup.data.description}")
