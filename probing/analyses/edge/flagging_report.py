"""The report's sections on thresholds, and on the scores of single tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from probing.analyses.edge.flagging_results import ShadedText
from probing.analyses.edge.flagging_summary import (
    chosen_transfers,
    threshold_sentence,
    threshold_table,
    transfer_sentence,
)
from probing.analyses.edge.optional_results import Transfer
from probing.analyses.edge.result import EdgeResult
from probing.analyses.probe.catalogue import probe_runs
from probing.errors import quoted
from probing.probes.token_pooling import Pooling
from probing.reporting.answer_parts import Effect, Statement, Topic
from probing.reporting.catalogue import Catalogue
from probing.reporting.content import Section, percent
from probing.reporting.table import Cell, Row, Table


class _ShownProbe(NamedTuple):
    """A run's result, with the names that the report gives to its condition and its model."""

    result: EdgeResult
    row: str
    model: str

    @property
    def title(self) -> str:
        layer = self.result.best_layer
        reading = self.result.mode.reading if layer is None else f"layer {layer}"
        return f"{self.row} on {self.model}, {reading}"


def thresholds(catalogue: Catalogue) -> Section:
    """Return the section on what each threshold flags, and whether it survives fine-tuning."""
    section = Section("Thresholds")
    section.intro = (
        "A probe flags a text if its score is above a threshold, which is set so that only a "
        "chosen share of the texts that should pass are flagged."
    )
    probes = [probe for probe in _shown_probes(catalogue) if probe.result.threshold]
    has_variants = len({probe.row for probe in probes}) > 1
    findings: dict[tuple[str, ...], tuple[str, Statement]] = {}
    for number, probe in enumerate(probes, 1):
        name = "thresholds" if number == 1 else f"thresholds_{number}"
        result, row, model = probe
        section.parts.append(_threshold_part(result, name, probe.title))
        task = row if has_variants else result.task_label
        text = threshold_sentence(result, f"the {task} probe of {model}")
        findings.setdefault((row, model), (text, _threshold_statement(result, model, name)))
        for transfer in chosen_transfers(result):
            if result.transfer_models and transfer.model_number is not None:
                key = result.transfer_models[transfer.model_number].key
                other = probe_runs(catalogue).style(key).name
                text = transfer_sentence(result, transfer, task, other)
                statement = _transfer_statement(result, transfer, other, name)
                findings.setdefault((row, model, other), (text, statement))
    section.findings = [text for text, _ in findings.values()]
    # Whether a threshold survives the tuning matters more than what it does on the base.
    in_order = sorted(findings.items(), key=lambda item: -len(item[0]))
    section.statements = [statement for _, (_, statement) in in_order]
    return section


def _threshold_statement(result: EdgeResult, model: str, evidence: str) -> Statement:
    """Say for the opening what the probe flags on the model that it was fitted to."""
    assert result.threshold
    rates = result.threshold.attained
    negative, positive = map(quoted, result.data.labels)
    interval = [100 * end for end in rates.recall_interval or ()] or None
    return Statement(
        Topic.FLAGS,
        model,
        claim=f"has a probe that flags {positive} in {result.task_label}",
        figures=(
            f"it catches {_rate(rates.recall)} of those texts, and wrongly flags "
            f"{_rate(rates.fpr)} of the {negative}"
        ),
        evidence=evidence,
        effect=Effect(f"probe's recall of {positive}", 0, interval, "%"),
        brief=f"with a recall of {_rate(rates.recall)} at {_rate(rates.fpr)} false positives",
    )


def _transfer_statement(
    result: EdgeResult, transfer: Transfer, model: str, evidence: str
) -> Statement:
    """Say for the opening whether the probe and its threshold still work on another model."""
    assert result.threshold and transfer.threshold
    before, old = result.threshold.attained, transfer.threshold["as_is"]
    verb = {True: "still suits", False: "no longer suits", None: "may or may not suit"}[old.holds]
    figures = (
        f"false positives go from {_rate(before.fpr)} to {_rate(old.attained.fpr)}, and recall "
        f"from {_rate(before.recall)} to {_rate(old.attained.recall)}"
    )
    claim = f"{verb} the old threshold of the {result.task_label} probe"
    return Statement(Topic.FLAGS, model, claim, figures, evidence)


def _rate(rate: float | None) -> str:
    return "an unknown share" if rate is None else f"{percent(rate)}%"


def token_scores(catalogue: Catalogue) -> Section:
    """Return the section that shows a few texts with each token shaded by its score."""
    section = Section("Token scores")
    section.intro = "The probe scores every token, and pools those scores into one for the text."
    shown: dict[tuple[str, str], _ShownProbe] = {}
    for probe in _shown_probes(catalogue):
        if probe.result.tokens:
            shown.setdefault((probe.row, probe.model), probe)
    for number, probe in enumerate(shown.values(), 1):
        name = "token_scores" if number == 1 else f"token_scores_{number}"
        section.parts.append(_shaded_part(probe.result, name, probe.title, is_folded=number > 1))
    return section


def _shown_probes(catalogue: Catalogue) -> list[_ShownProbe]:
    """Return the probes without a control, first those in which dev chose the layer.

    A run is left out if another repeats it on more files or models, or just with another seed.
    """
    index = probe_runs(catalogue)
    probes = [
        _ShownProbe(run.result, condition.title, index.style(run.result.models[0].key).name)
        for condition in index.conditions
        for run in condition.runs
        if isinstance(run.result, EdgeResult) and not run.result.control
    ]
    probes.sort(
        key=lambda probe: (not probe.result.layers, not probe.result.transfer, probe.result.title)
    )
    by_place: dict[tuple[object, ...], list[_ShownProbe]] = {}
    for probe in probes:
        repeats = by_place.setdefault((probe.row, probe.model, probe.result.mode), [])
        if probe.result.transfer or not repeats:
            repeats.append(probe)
    return [probe for repeats in by_place.values() for probe in repeats]


def _threshold_part(result: EdgeResult, name: str, title: str) -> Table:
    assert result.threshold
    caption = (
        f"A score above the threshold is flagged as {quoted(result.data.labels[1])}. It was set on "
        f"{result.threshold.negatives:,} negatives that were held out of train. The intervals are "
        "95%."
    )
    if result.transfer_models:
        caption += (
            " On another model, a probe holds if the data rule out that it loses a tenth of its "
            "recall, and that false positives rise by more than the rate asked for."
        )
    table = threshold_table(result)
    is_folded = name != "thresholds"
    return replace(table, name=name, title=title, caption=caption, is_folded=is_folded)


def _shaded_part(result: EdgeResult, name: str, title: str, is_folded: bool) -> Table:
    """Return a table with a row for each text. Its values have a row for each token."""
    assert result.tokens and result.pooling
    texts = result.tokens.texts
    largest = max((abs(score) for text in texts for score in text.token_scores), default=0) or 1
    negative, positive = map(quoted, result.data.labels)
    pooling = Pooling(result.pooling.name, result.pooling.parameter)
    caption = (
        f"The highest, middle and lowest score of each class in {result.tokens.split}, pooled by "
        f"{pooling}. Orange tokens speak for {positive}, and blue ones for {negative}. The deepest "
        f"shade is {largest:.3g} in log-odds."
    )
    if result.folds:
        caption += " With folds, the saved probe has learned from these texts too."
    rows = []
    values: list[Row] = []
    for number, text in enumerate(texts, 1):
        verdict = {True: "flagged", False: "not flagged", None: ""}[text.flagged]
        rows.append(
            [Cell(text.label), _shaded_cell(text, largest), Cell(f"{text.score:.3g}", verdict)]
        )
        for token, score in zip(text.tokens, text.token_scores, strict=True):
            values.append({"text": number, "label": text.label, "token": token, "score": score})
    header = ["label", "text", "score"]
    return Table(name, title, caption, header, rows, values, 2, is_folded)


def _shaded_cell(text: ShadedText, largest: float) -> Cell:
    """Return a text's cell. A character of several tokens gets the highest of their scores."""
    shades: list[tuple[str, float]] = [("… ", 0)] if text.tokens_before else []
    pending: Sequence[float] = ()
    for token, score in zip(text.tokens, text.token_scores, strict=True):
        pending = [*pending, score]
        if token:
            shades.append((token, max(pending) / largest))
            pending = ()
    if text.tokens_after:
        shades.append((" …", 0))
    omitted = text.tokens_before + text.tokens_after
    detail = f"{omitted:,} more tokens are not shown" if omitted else ""
    return Cell("".join(token for token, _ in shades), detail, shades=shades)
