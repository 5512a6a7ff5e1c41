"""The values that the functions of `probing.api` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from probing import registry
from probing.errors import ProbingError, quoted
from probing.reporting.summary import Summary
from probing.reporting.table import columns_of, plain_table, text_table
from probing.reporting.writers.notebook import summary_html, table_html
from probing.runs.record import read_predictions
from probing.runs.scored import ScoredResult
from probing.runs.scores import flat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")

# The columns of `load_results` that tell its rows apart.
_NAME_COLUMNS = (
    "task_label",
    "model_label",
    "other_label",
    "head",
    "site",
    "mode",
    "control_name",
    "seed",
    "layer",
)


@dataclass(frozen=True)
class Direction:
    """A convex probe in the model's own units: its score is `vectors @ weights.T + bias`.

    It unpacks as `weights, bias`.
    """

    weights: NDArray[np.float64]
    """[D] for two classes or a number, and [K, D] otherwise."""
    bias: Any
    shift: NDArray[np.float64]
    """The same direction as a move of the activations. `mean_difference` gives that difference."""
    labels: list[str]
    """The label that each row of weights points towards."""
    layer: int
    site: str = "residual"
    head: int | None = None
    """With site=heads, the head that the probe reads. The other heads' weights are 0."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.bias))


@dataclass(frozen=True)
class Result:
    """A finished run, which a notebook shows as tables."""

    record: dict[str, Any]
    """The content of result.json."""
    folder: Path
    _summary: Summary = field(compare=False)

    @property
    def was_stored(self) -> bool:
        """Whether the run had finished before, so that this call computed nothing."""
        return self._summary.run.was_stored

    def direction(self, layer: int | None = None) -> Direction:
        """Return a convex probe's direction at a layer, by default the one that dev chose."""
        from probing.analyses.edge.stored import direction

        return Direction(**direction(self.folder, layer))

    def table(self, name: str = "scores") -> "Rows":
        """Return the run's scores, one number to a row, or another of its tables by name."""
        summary = self._summary
        tables = [summary.scores, *summary.tables, *summary.csv_only_tables]
        by_name = {table.name: table for table in reversed(tables) if table.values}
        return Rows(map(dict, _named(name, by_name, "table").values))

    def plot(self, name: str | None = None) -> "Figure":
        """Return the run's main figure, or another by name, as a matplotlib figure."""
        from probing.reporting.run_figures import figures_of
        from probing.reporting.writers.plotting import draw_in_memory

        kind = self._summary.run.result.kind
        # A user's own analysis is not among these, and its part of a report has no figure.
        analyses = [analysis for analysis in registry.analysis_classes() if analysis.kind == kind]
        makers = [maker for analysis in analyses for maker in analysis.sections()]
        figures = figures_of(self._summary, makers)
        if not figures:
            raise ProbingError(f"This result has nothing to draw: {self._summary.headline}.")
        return draw_in_memory(_named(name or next(iter(figures)), figures, "figure"))

    def errors(self, split: str | None = None) -> "Rows":
        """Return the wrong predictions with their text, by default of test, or else of dev."""
        run, errors_in = self._summary.run, self._summary.errors_in
        if errors_in is None or not isinstance(run.result, ScoredResult):
            raise ProbingError(
                f"A result of the kind {run.result.kind} keeps no right and wrong predictions, so "
                "it has no errors to list. Probes and fine-tunings do. table() gives its scores."
            )
        split = split or run.result.split
        _named(split, run.result.metrics, "scored split")
        lines = read_predictions(run, split)
        return Rows(dict(row) for line in lines for row in errors_in(line))

    def __repr__(self) -> str:
        stored = ", was_stored=True" if self.was_stored else ""
        return f"Result({self.folder}, {flat(self._summary.scores.chosen)}{stored})"

    def _repr_html_(self) -> str:
        return summary_html(self._summary)


@dataclass(frozen=True)
class Report:
    """What a study found, and where its page is."""

    findings: list[str]
    """The sentences with which the page opens. There are at most five."""
    questions: dict[str, list[str]]
    """What the runs cannot tell, each with the commands that would tell it."""
    cautions: list[str]
    page: Path
    superseded: list[str] = field(default_factory=list)
    """The runs on an older version of a model, a file or code, which the findings leave out."""
    details: list[str] = field(default_factory=list)
    """All further findings, which the page has below its opening."""

    def _repr_html_(self) -> str:
        rows = [["finding", text] for text in self.findings]
        rows += [["not known", text] for text in self.questions]
        rows += [["caution", text] for text in self.cautions]
        if self.superseded:
            rows.append(["superseded", f"{len(self.superseded):,} run(s), listed apart"])
        return table_html(text_table("report", ["", ""], rows, caption=str(self.page)))


@dataclass(frozen=True, repr=False)
class Features:
    """A model's pooled activations for some texts or targets, in the order of those."""

    vectors: NDArray[np.float32]
    """[L, N, D]. The vectors of a target's two spans are concatenated."""
    layers: list[int]
    labels: list[Any] | None
    """None if the texts came without labels."""

    def __repr__(self) -> str:
        return f"Features(vectors of shape {self.vectors.shape}, layers {self.layers})"


class Rows(list[dict[str, Any]]):
    """A list of dicts, which a notebook shows as a table and `pandas.DataFrame` takes."""

    def _repr_html_(self) -> str:
        columns = self._shown_columns()
        values = [{column: row.get(column) for column in columns} for row in self]
        return table_html(plain_table("results", f"{len(self):,} rows", "", values))

    def _shown_columns(self) -> list[str]:
        return columns_of(self)


class ResultRows(Rows):
    """The rows that `load_results` returns. A notebook shows only their main columns."""

    def _shown_columns(self) -> list[str]:
        """Return the filled columns that name a run, and then those with its main scores."""
        filled = {key: None for row in self for key, value in row.items() if value is not None}
        columns = [column for column in _NAME_COLUMNS if column in filled]
        for column in filled:
            is_main = column.startswith("test/") or "/" not in column
            is_score = any(isinstance(row.get(column), float) for row in self)
            if is_main and is_score and not column.endswith(("_low", "_high")):
                columns.append(column)
        return columns


def _named(name: str, choices: Mapping[str, T], what: str) -> T:
    """Return the choice of this name, or raise an error that lists the names."""
    if name not in choices:
        names = ", ".join(sorted(choices)) or "none"
        raise ProbingError(f"This result has no {what} named {quoted(name)}. It has: {names}.")
    return choices[name]
