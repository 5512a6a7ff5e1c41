"""An analysis of your own. docs/python.md gives the interface, which is stable."""

import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from probing.analyses.analysis import Analysis, Inputs, Job, Loaders, SectionMaker
from probing.analyses.probe.analysis import prepare_probe
from probing.analyses.probe.result import TaskSetup
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.runs.result import Identity, Point, Result, Rows, Score, flat
from probing.terminal import Notes

__all__ = ["CustomAnalysis", "CustomJob", "CustomResult", "Score"]


@dataclass(frozen=True, kw_only=True)
class _CustomSetup(TaskSetup):
    @property
    def options(self) -> dict[str, Any]:
        """The keys `analysis.*` that it was run with."""
        return {key: x for key, x in self.config.analysis.items() if key != "_target_"}

    def identity(self) -> Identity:
        return super().identity() | Identity(
            {"kind": self.kind, "analysis": self.config.analysis}, {}
        )

    @property
    def title(self) -> str:
        parts = [self.kind, self.task_label, self.config.model.label]
        parts += [f"{key} {value}" for key, value in self.options.items()]
        parts += [self.control.name] * bool(self.control)
        return " / ".join(map(str, [*parts, f"seed {self.config.seed}"]))


@dataclass(frozen=True, kw_only=True)
class CustomResult(_CustomSetup, Result):
    """Extend it, as a frozen dataclass, with what your analysis finds; and give `scores`."""

    table_names = ("metrics",)

    def rows(self) -> Rows:
        options = {f"analysis.{key}": value for key, value in self.options.items()}
        return [{"control_seed": self.config.control.seed} | options | flat(self.scores())]

    def csv_tables(self) -> dict[str, Rows]:
        return {"metrics": [flat(self.scores())]}


class CustomJob:
    """What your analysis is given: the task's targets, as the model sees them."""

    def __init__(self, inputs: Inputs[TaskSetup, Corpus], job: Job) -> None:
        self._inputs, self._job = inputs, job
        self.seed: int = inputs.setup.config.seed
        self.splits = list(inputs.corpus.splits)
        self._asked: set[int] = set()

    @property
    def layers(self) -> range:
        """From 0, the embedding output, to the top."""
        return range(self._source.blocks + 1)

    def vectors(self, split: str, layer: int) -> NDArray[np.float32]:
        """[N, D]: the mean of each target's pieces. Two spans stand side by side."""
        if layer not in self.layers:
            raise ProbingError(f"This model has layers 0 to {self.layers[-1]}, not {layer}.")
        from probing.models.hardware import torch_settings
        from probing.probes.vectors import TargetVectors

        self._asked.add(layer)
        # A loop over the layers should not encode once for each.
        spare = sorted(set(self.layers) - {layer}) if len(self._asked) > 1 else []
        table, threads = self._tables[split], self._inputs.setup.config.trainer.threads
        with torch_settings(threads), self._source.open([layer], spare) as features:
            targets = TargetVectors(table.spans[table.placed], table.joined, "mean")
            return targets.array(features, layer)

    def labels(self, split: str) -> list[tuple[str, ...]]:
        """Of each of those N targets."""
        examples = self._inputs.corpus.splits[split].examples
        targets = [target for example in examples for target in example.targets]
        return [targets[index].labels for index in self._tables[split].placed]

    def log(self, point: Point) -> None:
        """A point of W&B's curves, with its `step`."""
        self._job.log(point)

    @property
    def scratch(self) -> Path:
        """A folder that outlives a killed run, so that it can resume."""
        self._job.scratch.mkdir(parents=True, exist_ok=True)
        return self._job.scratch

    def files(self) -> AbstractContextManager[Path]:
        """`with job.files() as folder`: what you write there is kept beside the record."""
        return self._job.files()

    @cached_property
    def _source(self) -> Any:
        from probing.analyses.probe.source import source_of

        inputs = self._inputs
        return source_of(inputs.setup.config, inputs.models, inputs.notes)

    @cached_property
    def _tables(self) -> Any:
        return self._source.place(self._inputs.corpus, "mean")


class CustomAnalysis(Analysis):
    """Set `kind` and `result`, and give `measure`. The keys `analysis.*` go to `__init__`."""

    version: ClassVar[int] = 1
    result: ClassVar[type[CustomResult]]

    def measure(self, job: CustomJob) -> dict[str, Any]:
        """The fields that your result adds."""
        raise NotImplementedError

    @classmethod
    def report_tables(cls, results: Sequence[Any]) -> dict[str, Rows]:
        """Its tables in a report, by title. Each row is a dict."""
        return {"Scores": [{"run": result.title, **flat(result.scores())} for result in results]}

    def takes(self, settings: object) -> bool:
        return False  # It is asked for by its name.

    def prepare(self, settings: Any, loaders: Loaders, notes: Notes) -> Inputs[TaskSetup, Corpus]:
        return prepare_probe(self, _CustomSetup, settings, loaders, notes)

    def compute(self, inputs: Inputs[TaskSetup, Corpus], job: Job) -> Result:
        own = CustomJob(inputs, job)
        found, made = self.measure(own), own._source.findings()
        return job.result(self.result, made["precision"], made["encoded_pieces"], **found)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.reporting.catalogue import Catalogue
        from probing.reporting.conditions import group_runs
        from probing.reporting.content import Section, file_name, plain_table

        def section(catalogue: Catalogue) -> Section:
            runs = [run for run in catalogue.of_kind(cls.result) if run.result.kind == cls.kind]
            found = Section(cls.kind, conditions=list(group_runs(runs)))
            results = sorted((run.result for run in runs), key=lambda result: result.title)
            for title, rows in cls.report_tables(results).items() if runs else ():
                name = file_name(cls.kind, title.lower())
                found.parts += [plain_table(name, title, "", rows)] if rows else []
            return found

        return [section]

    @classmethod
    def check(cls, taken: Collection[str]) -> None:
        """Refuse a class that lacks a part, before anything is computed."""
        kind, result = getattr(cls, "kind", None), getattr(cls, "result", None)
        if not (isinstance(kind, str) and re.fullmatch(r"\w+", kind, re.ASCII)) or kind in taken:
            raise ProbingError(
                f"{cls.__name__} needs a `kind`: letters, digits and _, and none of "
                f"{', '.join(sorted(taken))}."
            )
        is_result = isinstance(result, type) and issubclass(result, CustomResult)
        if not is_result or cls.result.scores is Result.scores:
            raise ProbingError(f"{cls.__name__} needs a `result`: a CustomResult with `scores`.")
        if cls.measure is CustomAnalysis.measure:
            raise ProbingError(f"{cls.__name__} needs `measure`. docs/python.md shows an example.")
