"""The figures of one run by itself, for a notebook."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from probing.metrics.units import Quantity
from probing.reporting.catalogue import Catalogue
from probing.reporting.content import Figure, Panel, Point, Section, Series, Style
from probing.reporting.report import SectionMaker
from probing.reporting.summary import Summary
from probing.runs.scores import Score


def figures_of(summary: Summary, makers: Iterable[SectionMaker]) -> dict[str, Figure]:
    """Return, by name, the figures that a report on this run would have, and one of its scores."""
    result = summary.run.result
    base = " ".join(result.models[0].key)  # A run lists first the model that it compares with.
    catalogue = Catalogue([summary.run], base, {result.kind: int(result.versions["method"])})
    sections = [make(catalogue) for make in makers]
    sections.append(_scores_section(summary))
    figures = [part for section in sections for part in section.parts if isinstance(part, Figure)]
    return {figure.name: replace(figure, title=result.marked(figure.title)) for figure in figures}


def _scores_section(summary: Summary) -> Section:
    """Return a section with a figure of the run's main scores, in a panel for each metric."""
    scores = [score for score in summary.scores.chosen if score.value is not None]
    headline_names = {score.name for score in scores if score.is_headline}
    points_by_metric = defaultdict[str, list[Point]](list)
    for score in scores:
        if score.name in headline_names or not headline_names:
            quantity = summary.quantity_of(score)
            row = summary.group_titles.get(score.group, _in_words(score.group))
            points_by_metric[quantity.heading].append(_point(row, score, quantity))
    style = Style(summary.run.result.title, "#000000", "o")
    panels = [Panel("", "", name, [Series(style, dots)]) for name, dots in points_by_metric.items()]
    section = Section("Scores")
    section.add_figure("run_scores", "Main scores", "", panels)
    return section


def _in_words(group: str) -> str:
    """Return a group of scores, such as `bag_of_words/test`, as "bag of words, test"."""
    return group.replace("_", " ").replace("/", ", ")


def _point(row: str, score: Score, quantity: Quantity) -> Point:
    """Return a score as a dot in a named row, in the quantity's unit."""
    assert score.value is not None, "an undefined score is not drawn"
    ends = [quantity.scaled(end) for end in score.interval or () if end is not None]
    return Point(row, quantity.scaled(score.value), ends if len(ends) == 2 else None)
