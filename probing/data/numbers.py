"""Real numbers as targets. A number is kept as its target's one label, in one spelling."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

from probing.data.example import Example, Target
from probing.errors import file_error, quoted

VALUE = "value"
"""The name of a regression's one output."""

# Stricter than float(), which reads `1_000`.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?[\d. ]*,[\d,.]+(e[-+]?\d+)?", re.IGNORECASE)
_MISSING = {"", "-", "?", ".", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}


def is_number(label: str) -> bool:
    """Tell whether the label is a plain finite number."""
    return bool(_NUMBER.fullmatch(label)) and math.isfinite(float(label))


def with_numbers(example: Example, strict: bool = True) -> Example:
    """Return the example with each target's number in one spelling.

    A label that is no number is refused, or if not `strict`, kept as it is.
    """

    def respelled(target: Target) -> Target:
        labels = tuple(label.replace("\N{MINUS SIGN}", "-") for label in target.labels)
        fault = _fault(labels)
        if fault is None:
            return replace(target, labels=(repr(float(labels[0]) + 0.0),))  # -0.0 becomes 0.0.
        if strict:
            raise example.error(fault)
        return target

    return replace(example, targets=tuple(map(respelled, example.targets)))


def regression_hint(labels: Iterable[str]) -> str:
    """Return a sentence to append to an error about classes, if they are all numbers."""
    if all(map(_NUMBER.fullmatch, labels)):
        return " If the labels are measurements, set task.objective=regression."
    return ""


def _fault(labels: tuple[str, ...]) -> str | None:
    """Return why a target's labels are not one finite number, or None if they are."""
    needs = "task.objective=regression needs"
    if len(labels) != 1:
        return f"a target has {len(labels)} labels, but {needs} one number for each."
    label = labels[0].strip()
    if is_number(label):
        return None
    if label.casefold() in _MISSING:
        advice = "Fill in the missing value, or remove the row."
    elif _WITH_COMMA.fullmatch(label):
        advice = "Write a decimal point for a decimal comma, and nothing between thousands."
    else:
        advice = "Correct it, or choose another column with task.columns.label."
    return f"the label {quoted(label)} is not a finite number, which {needs}. {advice}"


def refuse_constant(examples: Iterable[Example], part: str, advice: str) -> None:
    """Refuse examples whose targets all have one value. `part` is what the message calls them.

    Nothing can be fitted to one value, and R² and correlations are undefined on it.
    """
    values: set[str] = set()
    source = ""
    for example in examples:
        values.update(target.labels[0] for target in example.targets)
        source = example.source
        if len(values) > 1:
            return
    if values:
        raise file_error(
            source,
            None,
            f"the target is constant in {part}: every value is {values.pop()}, so there is "
            f"nothing to fit or to score. {advice}",
        )
