"""Check what the labels of each split say about the scores that could come of them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from probing.data.example import Example
from probing.data.spellings import merge_spellings
from probing.data.splits import count_labels
from probing.data.tables import missing
from probing.data.task import Task
from probing.errors import file_error, quoted
from probing.terminal import Notes

CountsBySplit = Mapping[str, Counter[str]]
"""How often each split has each label."""

FEW_TARGETS = 30
"""A score on fewer targets than this says little."""
LEAST_SEEN_SHARE = 0.1
"""At least this share of a scored split's labels must occur in train."""

_ENOUGH_LABELS_TO_JUDGE = 10
_NOTABLE_SHARE_OF_DROPPED_LABELS = 0.02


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
    labelled = [example for example in examples if _has_a_label(example)]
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


def _has_a_label(example: Example) -> bool:
    return any(target.labels for target in example.targets)


def refuse_unseen(counts: CountsBySplit, source: str, key: str) -> None:
    """Refuse data in which hardly any dev label occurs in train. `key` names the label column.

    Such labels are ids or measurements, on which a run would train for minutes and score 0.
    """
    train, dev = counts["train"], counts["dev"]
    seen = sum(count for label, count in dev.items() if label in train)
    if seen >= LEAST_SEEN_SHARE * dev.total():
        return
    # A handful of dev labels may all be new by chance, unless train's hardly repeat either.
    train_hardly_repeats = len(train) >= max(_ENOUGH_LABELS_TO_JUDGE, 0.9 * train.total())
    if dev.total() < _ENOUGH_LABELS_TO_JUDGE and not train_hardly_repeats:
        return
    is_probe = key.startswith("task.")
    remedy = "for numbers set task.objective=regression" if is_probe else "put numbers in bins"
    raise file_error(
        source,
        None,
        f"only {seen:,} of {dev.total():,} dev labels occur in train, so nearly all would be "
        f"misses. Train has {quoted(list(train)[:3])} and dev {quoted(list(dev)[:3])}. Labels "
        f"must be classes, not ids or real numbers: choose the column with {key}, or "
        f"{remedy}. data.allow_unseen_labels=true runs it as it is.",
    )


def note_scored_split(name: str, classes: Counter[str] | None, targets: int, notes: Notes) -> None:
    """Caution where a split has one class or few targets. `classes` is None without classes."""
    if classes and len(classes) == 1 and classes.total() == targets:
        (label,) = classes
        notes.add(
            "one_class",
            f"every {name} target has the label {quoted(label)}, so always answering that "
            "scores perfectly. The score says nothing of the others.",
        )
    if targets < FEW_TARGETS:
        notes.add(
            "few_targets",
            f"{name} has only {targets} target(s). Only a large difference can show on so few.",
        )


def note_dropped(whole: CountsBySplit, kept: CountsBySplit, limit: int, notes: Notes) -> None:
    """Note where `data.limit` drops more than the rare labels of a published corpus."""
    losses = []
    for name, counts in whole.items():
        lost = Counter({label: count for label, count in counts.items() if label not in kept[name]})
        is_notable = lost.total() >= _NOTABLE_SHARE_OF_DROPPED_LABELS * counts.total()
        if lost and (is_notable or len(kept[name]) < 2):
            losses.append(f"{quoted([label for label, _ in lost.most_common()])} from {name}")
    message = (
        f"data.limit={limit} keeps the start of each split, which drops the labels "
        f"{' and '.join(losses)}. data.subsample={limit} draws at random instead."
    )
    notes.add("limit_dropped_labels", message, len(losses))
