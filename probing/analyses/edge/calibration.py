"""Hold negatives out of train, on which the threshold of `head.fpr` is then set."""

import hashlib
import math
from collections import Counter
from dataclasses import replace

from probing.data.corpus import Corpus
from probing.data.splits import Split
from probing.data.units import explain_joined_rows
from probing.errors import ProbingError, quoted
from probing.metrics.threshold import negatives_needed
from probing.terminal import Notes

CALIBRATION = "calibration"
"""The name of the split that sets the threshold. Nothing is fitted or chosen on it."""

_USUAL_SHARE = 0.25
_MOST_TIMES_THE_NEED = 100  # So many negatives fix the rate to within a fifth of itself.


def require_two_classes(corpus: Corpus, setting: str) -> None:
    """Refuse a setting that flags one of two classes, unless the corpus has just two."""
    if corpus.task.is_regression:
        cause = "these targets are numbers"
    elif corpus.multi_label:
        cause = "these targets may have several labels"
    elif len(corpus.labels) != 2:
        cause = f"train has {len(corpus.labels):,}: {quoted(corpus.labels)}"
    else:
        return
    raise ProbingError(
        f"{setting} tells two classes apart, but {cause}. Give each row one of two labels, or "
        f"leave out {setting}."
    )


def with_calibration_split(corpus: Corpus, fpr: float, notes: Notes) -> Corpus:
    """Move whole units out of train, with enough negatives to set a threshold for this rate.

    A quarter of train's negatives move if those are enough, and never more than half.
    """
    train = corpus.splits["train"]
    negative, positive = corpus.labels
    negatives_in = Counter[int]()
    for example, unit in zip(train.examples, train.unit_of, strict=True):
        negatives_in[unit] += sum(negative in target.labels for target in example.targets)
    negatives_in = +negatives_in

    needed = negatives_needed(fpr)
    held_out = _choose_units(negatives_in, needed)
    if held_out is None:
        total = negatives_in.total()
        have = f"{total:,}"
        if len(negatives_in) < total:
            independent = total**2 // sum(size**2 for size in negatives_in.values())
            have += f", which count as {independent:,} independent one(s)"
        remedy = explain_joined_rows(total, len(negatives_in)) or " Add more, or raise head.fpr."
        raise ProbingError(
            f"head.fpr={fpr:g} needs {needed:,} independent rows with the label that is not "
            f"flagged ({quoted(negative)}) to set its threshold, and as many again to learn from: "
            f"{2 * needed:,}. Train has {have}.{remedy}"
        )

    calibration = _in_units(train, held_out)
    rest = _in_units(train, set(train.unit_of) - held_out)
    if not rest.label_counts[positive]:
        raise ProbingError(
            f"head.fpr holds negatives out of train in whole units, and those hold every "
            f"{quoted(positive)}. Add examples of it in other groups or documents."
        )
    counts = calibration.label_counts
    message = (
        f"the probe flags {quoted(positive)} (see task.positive_label). To set its threshold, "
        f"{counts[negative]:,} of train's {negatives_in.total():,} {quoted(negative)} are held out"
    )
    if counts[positive]:
        message += f", and with them the {counts[positive]:,} {quoted(positive)} of their units"
    notes.add("calibration", f"{message}.")
    return replace(corpus, splits={**corpus.splits, "train": rest, CALIBRATION: calibration})


def _choose_units(negatives_in: Counter[int], needed: int) -> set[int] | None:
    """Draw units until they hold enough negatives, or return None if half of all do not.

    Units of unequal size are worth fewer independent negatives (Kish's effective sample size).
    """
    total = negatives_in.total()
    wanted = math.ceil(_USUAL_SHARE * total)
    chosen: set[int] = set()
    negatives = squares = 0
    # With a hash, the draw outlives a new Python version.
    for unit in sorted(negatives_in, key=lambda unit: hashlib.sha256(b"%d" % unit).digest()):
        size = negatives_in[unit]
        if negatives + size > total / 2:
            continue
        chosen.add(unit)
        negatives += size
        squares += size**2
        independent = negatives**2 // squares
        if independent >= (needed if negatives >= wanted else _MOST_TIMES_THE_NEED * needed):
            return chosen
    return None


def _in_units(split: Split, units: set[int]) -> Split:
    pairs = zip(split.sentence_of, split.unit_of, strict=True)
    return split.only({sentence for sentence, unit in pairs if unit in units})
