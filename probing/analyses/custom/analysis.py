"""The base class of a user's own analysis."""

import re
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from probing.analyses.analysis import Analysis, Inputs, Job, Loaders, SectionMaker
from probing.analyses.custom.job import CustomJob
from probing.analyses.custom.result import CustomResult, CustomSetup
from probing.analyses.probe.analysis import prepare_probe
from probing.analyses.probe.result import TaskSetup
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.runs.result import Result
from probing.runs.scores import flat
from probing.terminal import Notes


class CustomAnalysis(Analysis):
    """Extend this with `kind`, `result` and `measure`. The keys `analysis.*` go to `__init__`."""

    version: ClassVar[int] = 1
    result: ClassVar[type[CustomResult]]

    def measure(self, job: CustomJob) -> dict[str, Any]:
        """Run your analysis, and return the values of the fields that your result class adds."""
        raise NotImplementedError

    @classmethod
    def report_tables(cls, results: Sequence[Any]) -> dict[str, list[dict[str, Any]]]:
        """Return the analysis's tables for a report, by title. Each table is a list of dicts."""
        return {"Scores": [{"run": result.title, **flat(result.scores())} for result in results]}

    def takes(self, settings: object) -> bool:
        """Return False, since a user's analysis runs only where the settings name its class."""
        return False

    def prepare(self, settings: Any, loaders: Loaders, notes: Notes) -> Inputs[TaskSetup, Corpus]:
        """Read the task's data and find the model, as for a probe."""
        return prepare_probe(self, CustomSetup, settings, loaders, notes)

    def compute(self, inputs: Inputs[TaskSetup, Corpus], job: Job) -> Result:
        """Call `measure`, and put what it returns into the user's result class."""
        custom_job = CustomJob(inputs, job)
        measured = self.measure(custom_job)
        encoding = custom_job._source.encoding_fields()
        return job.result(
            self.result, encoding["precision"], encoding["encoded_pieces"], **measured
        )

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        """Return one section of the report, which holds the tables of `report_tables`."""
        from probing.reporting.catalogue import Catalogue
        from probing.reporting.conditions import group_runs
        from probing.reporting.content import Section, file_name
        from probing.reporting.table import plain_table

        def make_section(catalogue: Catalogue) -> Section:
            runs = [run for run in catalogue.of_kind(cls.result) if run.result.kind == cls.kind]
            section = Section(cls.kind, conditions=list(group_runs(runs)))
            if not runs:
                return section
            results = sorted((run.result for run in runs), key=lambda result: result.title)
            for title, rows in cls.report_tables(results).items():
                if rows:
                    name = file_name(cls.kind, title.lower())
                    section.parts.append(plain_table(name, title, "", rows))
            return section

        return [make_section]

    @classmethod
    def check(cls, taken_kinds: Collection[str]) -> None:
        """Refuse a subclass that lacks one of its three parts, before anything is computed."""
        kind = getattr(cls, "kind", None)
        is_valid_kind = isinstance(kind, str) and re.fullmatch(r"\w+", kind, re.ASCII)
        if not is_valid_kind or kind in taken_kinds:
            raise ProbingError(
                f"{cls.__name__} needs a `kind`. Set it to a name made of letters, digits and "
                f"underscores, other than {', '.join(sorted(taken_kinds))}."
            )
        result = getattr(cls, "result", None)
        is_result_class = isinstance(result, type) and issubclass(result, CustomResult)
        if not is_result_class or cls.result.scores is CustomResult.scores:
            raise ProbingError(
                f"{cls.__name__} needs a `result`. Set it to a subclass of CustomResult that "
                "defines `scores`."
            )
        if cls.measure is CustomAnalysis.measure:
            raise ProbingError(
                f"{cls.__name__} needs `measure`, the method that runs the analysis. "
                "docs/python.md shows an example."
            )
