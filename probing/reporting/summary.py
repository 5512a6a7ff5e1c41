"""The description of one finished run, as data that every writer can write.

Each analysis describes its runs once, in the function `summarize` of its `summary.py`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, cast

from probing.errors import ProbingError
from probing.metrics.metric import Metric, Resampled
from probing.metrics.units import Quantity
from probing.reporting.suggested_command import NextStep
from probing.reporting.table import Row, Table, plain_cell
from probing.runs.cautions import CAUTIONS
from probing.runs.record import Record, Run
from probing.runs.result import NO_FINDING, CurvePoint, Method, Result
from probing.runs.scored import ScoredResult
from probing.runs.scores import Score
from probing.terminal import shown_score

SCORE_COLUMNS = ("model", "task", "site", "split", "metric", "value", "low", "high")

_SPLITS = ("train", "dev", "test")
_ANALYSES_PACKAGE = "probing.analyses."
_INTERVALS_EXPLAINED = (
    "A 95% interval shows how much a number could differ on other data of the same kind."
)


@dataclass(frozen=True, kw_only=True)
class ScoreTable(Table):
    """A run's scores as tidy rows: one number to a row, under the columns `SCORE_COLUMNS`."""

    run: Run[Result]
    chosen: Sequence[Score]
    """The scores that stand for the whole run, such as those of the layer that dev chose."""
    layer_of_site: Mapping[str, int]
    """The layer number of each site, if the run has a probe for each layer."""

    def resampled(self, metric: Metric, split: str, site: str | None = None) -> Resampled:
        """Return a row's score on each bootstrap resample of the split's independent units.

        Runs on the same data get the same resamples, so the difference of two of these gives a
        paired interval.
        """
        if not isinstance(self.run.result, ScoredResult):
            raise ProbingError(
                f"A run of the kind {self.run.result.kind} keeps no counts for each example, so "
                "its scores cannot be resampled."
            )
        layer = self.layer_of_site.get(site) if site else None
        return cast(Run[ScoredResult], self.run).resampled(metric, layer, split)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """All that is shown or logged of one finished run."""

    scores: ScoreTable
    headline: str
    """The main scores on one line, for the table that ends a sweep."""
    rows: Sequence[Row]
    """The analysis's own columns of `load_results`: one row, or one for each layer."""
    findings: Sequence[str]
    """The run's answer in a few plain sentences, with which the terminal and a notebook end."""
    next_step: NextStep
    """The command that the terminal suggests after the answer."""
    display: Sequence[Table | str] = ()
    """The tables and explanatory sentences that the terminal and a notebook show, in order."""
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    """What each score measures, by its key or its name, for the figure of the main scores."""
    group_titles: Mapping[str, str] = field(default_factory=dict)
    """What that figure calls a group of scores, if its key does not say so plainly."""
    tables: Sequence[Table] = ()
    """The tables that become CSV files and W&B tables. One without values is skipped."""
    csv_only_tables: Sequence[Table] = ()
    """The tables whose content W&B already has, as its summary or its curves."""
    curves: Sequence[CurvePoint] = ()
    """What the run logged while it ran, so that a stored run can be sent to W&B later."""
    media: Mapping[str, str] = field(default_factory=dict)
    """The files in the run's folder that W&B shows, by their key there."""
    logged: Mapping[str, Any] = field(default_factory=dict)
    """Values for W&B's summary other than the scores."""
    methods: Sequence[Method] = ()
    """The run's sentences for the methods paragraph of a report."""
    cautions: Sequence[tuple[str, str]] = ()
    """The analysis's own cautions for a report, each as a problem and what to do about it."""
    errors_in: Callable[[Record], Iterable[Row]] | None = None
    """Gives a row for each wrong answer in a line of the run's predictions, if it keeps any."""

    @property
    def run(self) -> Run[Result]:
        """The run that is described."""
        return self.scores.run

    def quantity_of(self, score: Score) -> Quantity:
        """Return what a score measures. One that `quantities` lacks goes by its own name."""
        named = self.quantities.get(score.key) or self.quantities.get(score.name)
        return named or Quantity(score.name)

    @property
    def explained_display(self) -> list[Table | str]:
        """`display`, and then what an interval is if any of its tables has one."""
        tables = [part for part in self.display if isinstance(part, Table)]
        headings = " ".join(text for table in tables for text in (table.caption, *table.header))
        return [*self.display, _INTERVALS_EXPLAINED] if "95%" in headings else [*self.display]

    @property
    def warnings(self) -> list[str]:
        """The messages of those notes of the run that change what its scores mean."""
        return [note.message for note in self.run.result.notes if note.kind in CAUTIONS]


def summarize(run: Run[Result]) -> Summary:
    """Return the summary of a run of any analysis.

    It is made by the `summary.py` in the folder that defines the result's class. A user's own
    result class is described by the folder of the built-in class that it extends.
    """
    modules = (cls.__module__ for cls in type(run.result).__mro__)
    result_module = next(name for name in modules if name.startswith(_ANALYSES_PACKAGE))
    package = result_module.rpartition(".")[0]
    return import_module(f"{package}.summary").summarize(run)


def score_table(
    run: Run[Result],
    chosen: Sequence[Score],
    by_site: Sequence[Score] = (),
    layer_of_site: Mapping[str, int] | None = None,
) -> ScoreTable:
    """Return the tidy table of a run's scores.

    `chosen` has the scores that stand for the whole run, and `by_site` those of each layer or other
    site. A score that is in both gets one row.
    """
    scores = {(score.site, score.key): score for score in by_site}
    for score in chosen:
        scores.setdefault((score.site, score.key), score)
    values = [_tidy_row(run.result, score) for score in scores.values()]
    return ScoreTable(
        "scores",
        title=run.result.title,
        header=SCORE_COLUMNS,
        rows=[[plain_cell(value) for value in row.values()] for row in values],
        values=values,
        text_columns=SCORE_COLUMNS.index("value"),
        run=run,
        chosen=chosen,
        layer_of_site=layer_of_site or {},
    )


def _tidy_row(result: Result, score: Score) -> Row:
    """Return a score's row. The key `majority/test/f1` gives the metric `majority/f1` on test."""
    prefix, _, last_part = score.group.rpartition("/")
    split, metric = None, score.key
    if last_part in _SPLITS:
        split = last_part
        metric = f"{prefix}/{score.name}" if prefix else score.name
    low, high = score.interval or (None, None)
    return {
        "model": result.config.model.label,
        "task": result.task_label,
        "site": score.site,
        "split": split,
        "metric": metric,
        "value": score.value,
        "low": low,
        "high": high,
    }


def one_line(result: Result, scores: Sequence[Score]) -> str:
    """Return the headline scores under their keys, for scores whose units are not known."""
    shown = [score for score in scores if score.is_headline] or scores[:2]
    return result.marked(", ".join(f"{score.key} {shown_score(score.value)}" for score in shown))


def answer_of(result: Result, *sentences: str) -> list[str]:
    """Return the sentences that give a run's scores, and say if generated text lies behind them."""
    return [*sentences, NO_FINDING] if result.is_generated else [*sentences]
