"""What the labels of each split say about the scores that could come of them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from probing.data.example import Example
from probing.data.spellings import count_labels, merge_spellings
from probing.data.tables import missing
from probing.data.task import Task
from probing.errors import file_error, quoted
from probing.terminal import Notes

Counts = Mapping[str, Counter[str]]
"""For each split, how often it has each label."""

FEW_TARGETS = 30
LEAST_SEEN_SHARE = 0.1
_LABELS_TO_TELL_BY = 10
_DROPPED_SHARE = 0.02


def labelled_examples(
    examples: Sequence[Example],
    known: Collection[str],
    task: Task,
    merge: bool | None,
    notes: Notes,
) -> list[Example]:
    """Choose the examples on which a model's head is scored, from a table that may lack labels.

    Rows without a label are left out and counted. The others are spelled as the head's `known`
    labels. If no row has a label, the list is empty.
    """
    labelled = [example for example in examples if any(x.labels for x in example.targets)]
    if not labelled:
        return []
    if task.columns.missing_labels is None:
        placeholders = missing.placeholders_among(count_labels(labelled))
        doubtful = [label for label in placeholders if label not in known]
        if doubtful:
            first = next(example for example in labelled if doubtful[0] in count_labels([example]))
            raise first.error(missing.question(doubtful, "task.columns"))
    left_out = len(examples) - len(labelled)
    notes.add("blank_labels", missing.LEFT_OUT.format(n=f"{left_out:,}"), left_out)
    if task.is_regression:
        return labelled
    return merge_spellings({"scored": labelled}, merge, notes, known=known)["scored"]


def refuse_unseen(counts: Counts, source: str, key: str) -> None:
    """Ids or measurements as labels would train for minutes and score 0. `key` names the column."""
    train, dev = counts["train"], counts["dev"]
    seen = sum(count for label, count in dev.items() if label in train)
    # A handful of dev labels may all be new by chance, unless train's hardly repeat either.
    hardly_repeat = len(train) >= max(_LABELS_TO_TELL_BY, 0.9 * train.total())
    if seen < LEAST_SEEN_SHARE * dev.total() and (
        dev.total() >= _LABELS_TO_TELL_BY or hardly_repeat
    ):
        is_probe = key.startswith("task.")
        numbers = "for numbers set task.objective=regression" if is_probe else "put numbers in bins"
        raise file_error(
            source,
            None,
            f"only {seen:,} of {dev.total():,} dev labels occur in train, so nearly all would be "
            f"misses. Train has {quoted(list(train)[:3])} and dev {quoted(list(dev)[:3])}. Labels "
            f"must be classes, not ids or real numbers: choose the column with {key}, or "
            f"{numbers}. data.allow_unseen_labels=true runs it as it is.",
        )


def note_scored_split(name: str, labels: Counter[str], targets: int, notes: Notes) -> None:
    """Caution where a dev or test score says little. Tasks without classes give no `labels`."""
    if len(labels) == 1 and labels.total() == targets:
        (label,) = labels
        message = f"every {name} target has the label {quoted(label)}, so always answering that "
        notes.add("one_class", message + "scores perfectly. The score says nothing of the others.")
    if targets < FEW_TARGETS:
        message = (
            f"{name} has only {targets} target(s). Only a large difference can show on so few."
        )
        notes.add("few_targets", message)


def note_dropped(whole: Counts, kept: Counts, limit: int, notes: Notes) -> None:
    """Say where the first sentences of a published corpus lack more than its rare labels."""
    losses = []
    for name, counts in whole.items():
        lost = Counter({label: n for label, n in counts.items() if label not in kept[name]})
        if lost and (lost.total() >= _DROPPED_SHARE * counts.total() or len(kept[name]) < 2):
            losses.append(f"{quoted([label for label, _ in lost.most_common()])} from {name}")
    message = (
        f"data.limit={limit} keeps the start of each split, which drops the labels "
        f"{' and '.join(losses)}. data.subsample={limit} draws at random instead."
    )
    notes.add("limit_dropped_labels", message, len(losses))
