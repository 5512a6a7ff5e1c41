"""Match the names of a head's outputs with the labels in the data."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from probing.errors import ProbingError, quoted

NAMING_ADVICE = (
    "Labels are matched by name: say what the data calls each output, in the model's order, as in "
    "'behaviour.labels=[0,1]'."
)

_NUMBERED = re.compile(r"(?:label_)?(-?\d+)", re.IGNORECASE)


class LabelMismatch(Exception):
    """The data has labels, but a head cannot be scored against them."""

    def __init__(self, reason: str, advice: str = "") -> None:
        """`reason` is a clause that can follow "since". `advice` says how to mend the labels."""
        super().__init__(reason)
        self.reason = reason
        self.advice = advice


def are_numbered(outputs: Collection[str]) -> bool:
    """Tell whether a head's outputs have numbers for names.

    >>> are_numbered(["LABEL_0", "1"]), are_numbered(["0", "other"])
    (True, False)
    """
    return all(map(_NUMBERED.fullmatch, outputs))


def without_prefix(output: str) -> str:
    """Return the number of an output that transformers named, and any other name as it is.

    >>> without_prefix("LABEL_2"), without_prefix("label_noise")
    ('2', 'label_noise')
    """
    match = _NUMBERED.fullmatch(output)
    return match[1] if match else output


def output_names(config: Any, user_names: list[str] | None, key: str) -> list[str]:
    """Return the names of a trained classifier's outputs, in order.

    These are the `user_names`, which the setting `key` gives, or else those in the model's config.
    """
    saved_names = [str(config.id2label[index]) for index in sorted(config.id2label)]
    if user_names is None:
        return saved_names
    if len(user_names) != len(saved_names):
        raise ProbingError(
            f"{key} has {len(user_names)} labels, but the model's head gives {len(saved_names)}: "
            f"{quoted(saved_names, 120)}. Name each output, in that order."
        )
    user_folded = [name.casefold() for name in user_names]
    saved_folded = [name.casefold() for name in saved_names]
    is_reordered = user_folded != saved_folded and sorted(user_folded) == sorted(saved_folded)
    if is_reordered and not are_numbered(saved_names):
        raise ProbingError(
            f"The model names its outputs {quoted(saved_folded, 120)}, and {key} has them "
            "in another order. Leave it out, or mend id2label in the model's config.json."
        )
    return user_names


def spelled_as(outputs: Sequence[str], labels: Collection[str]) -> list[str]:
    """Respell each output as the label that it equals, apart from case and a `LABEL_` prefix.

    >>> spelled_as(["ENTAILMENT", "LABEL_1", "other"], {"entailment", "1"})
    ['entailment', '1', 'other']
    """
    spellings = {label.casefold(): label for label in labels}
    return [
        name if name in labels else spellings.get(name.casefold().removeprefix("label_"), name)
        for name in outputs
    ]
