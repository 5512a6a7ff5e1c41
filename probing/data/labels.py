"""What the labels of each split say about the scores that could come of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from probing.data.example import Example
from probing.data.spellings import merge_spellings
from probing.data.tables import missing
from probing.data.task import Task
from probing.errors import ProbingError, file_error, quoted
from probing.terminal import Notes

Counts = Mapping[str, Counter[str]]
"""For each split, how often it has each label."""

FEW_TARGETS = 30
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)[.,]0{1,2}")
LEAST_SEEN_SHARE = 0.1
_LABELS_TO_TELL_BY = 10
_DROPPED_SHARE = 0.02


def variants(counts: Counts) -> list[list[str]]:
    """The groups of labels that differ only in case, outer spaces or a trailing `.0`.

    Each group starts with the spelling to keep: train's, without `.0`, and the commonest.
    """
    train = counts.get("train", Counter())
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for label in sorted({label for of_split in counts.values() for label in of_split}):
        number = _WHOLE_NUMBER.fullmatch(label.strip())
        groups[number[1] if number else label.strip().casefold()].append(label)
    return [
        sorted(group, key=lambda label: (label not in train, len(label), -train[label]))
        for group in groups.values()
        if len(group) > 1
    ]


def respellings(counts: Counts, merge: bool, notes: Notes) -> dict[str, str]:
    """What to write for each variant of a label, if they are to be merged; else a caution."""
    groups = variants(counts)
    shown = "; ".join(" and ".join(map(quoted, group)) for group in groups[:5])
    shown += f"; and {len(groups) - 5:,} more" if len(groups) > 5 else ""
    if not merge:
        message = f"these labels look alike, but are different classes: {shown}. "
        notes.add("label_variants", message + "data.merge_labels=true merges them.", len(groups))
        return {}
    notes.add("merged_labels", f"these labels are merged, each to the first: {shown}.", len(groups))
    return {label: group[0] for group in groups for label in group[1:]}


def labelled_examples(
    examples: Sequence[Example], known: Collection[str], task: Task, merge: bool | None, notes: Notes
) -> list[Example]:
    """Choose the examples on which a model's head is scored, from a table that may lack labels.

    Rows without a label are left out and counted. The others are spelled as the head's `known`
    labels. If no row has a label, the list is empty.
    """
    labelled = [example for example in examples if any(x.labels for x in example.targets)]
    if not labelled:
        return []
    if task.columns.missing_labels is None:
        for example in labelled:
            for label in (label for target in example.targets for label in target.labels):
                if missing.is_placeholder(label) and label not in known:
                    raise example.error(missing.question([label], "task.columns"))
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
        message = f"{name} has only {targets} target(s). Only a large difference can show on so few."
        notes.add("few_targets", message)


def note_dropped(whole: Counts, kept: Counts, limit: int, notes: Notes) -> bool:
    """Caution where `data.limit` lost more than rare labels, and say whether it did."""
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
    return bool(losses)


def blame_limit(error: ProbingError, limit: int | None) -> ProbingError:
    """A refusal of data from which the limit dropped labels."""
    advice = f"data.limit={limit} dropped labels, as it does from a sorted file: "
    return ProbingError(f"{error} {advice}use data.subsample={limit} in its place.")
