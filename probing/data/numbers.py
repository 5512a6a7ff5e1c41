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
    """Whether the label is a plain finite number."""
    return bool(_NUMBER.fullmatch(label)) and math.isfinite(float(label))


def with_numbers(example: Example, strict: bool = True) -> Example:
    """Respell each target's number. What is no number is refused, or if not `strict`, kept."""

    def respelled(target: Target) -> Target:
        labels = tuple(label.replace("\N{MINUS SIGN}", "-") for label in target.labels)
        if fault := _fault(labels):
            if strict:
                raise example.error(fault)
            return target
        return replace(target, labels=(repr(float(labels[0]) + 0.0),))  # -0.0 becomes 0.0.

    return replace(example, targets=tuple(map(respelled, example.targets)))


def regression_hint(labels: Iterable[str]) -> str:
    """For the refusal of classes that are all numbers."""
    are_numbers = all(map(_NUMBER.fullmatch, labels))
    return " If the labels are measurements, set task.objective=regression." * are_numbers


def _fault(labels: tuple[str, ...]) -> str | None:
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
    """Nothing can be fitted to one value, and R² and correlations are undefined on it."""
    values: dict[tuple[str, ...], Example] = {}
    for example in examples:
        values |= dict.fromkeys((target.labels for target in example.targets), example)
        if len(values) > 1:
            return
    for (value,), example in values.items():
        cause = f"the target is constant in {part}: every value is {value}, so there is nothing "
        raise file_error(example.source, None, f"{cause}to fit or to score. {advice}")
