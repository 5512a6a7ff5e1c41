"""Merge the spellings of one label, such as `long` and `Long`, or `1` and `1.0`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from probing.data.example import Example
from probing.data.splits import ExamplesBySplit, count_labels
from probing.errors import quoted
from probing.terminal import Notes

_WHOLE_NUMBER = re.compile(r"([-+]?\d+)[.,]0{1,2}")
_INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff\xad"
# With so many letters in both cases, the labels are characters or chords, and not slips.
_LETTERS_OF_AN_ALPHABET = 7
_GROUPS_SHOWN = 5


def merge_spellings(
    splits: Mapping[str, Sequence[Example]],
    merge: bool | None,
    notes: Notes,
    is_tag_set: bool = False,
    known: Collection[str] = (),
) -> ExamplesBySplit:
    """Give each label one spelling in all splits.

    `merge` is `data.merge_labels`. If it is None, spellings are merged unless letter case is part
    of the labels, as it is in a tag set or where many single letters occur in both cases.
    `known` are the labels of a trained probe or head, which keep their spelling.
    """
    counts = {name: count_labels(examples) for name, examples in splits.items()}
    total = sum(counts.values(), Counter[str]())
    groups = _variant_groups(counts.get("train", total), total.keys(), known)
    if merge is None:
        letters = sum(len(group[0]) == 1 and group[0].isalpha() for group in groups)
        merge = not is_tag_set and letters < _LETTERS_OF_AN_ALPHABET
    _note_variants(groups, merge, notes)
    if not merge or not groups:
        return {name: list(examples) for name, examples in splits.items()}

    spelling = {label: group[0] for group in groups for label in group if label not in known}
    return {
        name: [_respelled(example, spelling) for example in examples]
        for name, examples in splits.items()
    }


def _note_variants(groups: list[list[str]], are_merged: bool, notes: Notes) -> None:
    """Add a note on which labels look alike, and whether they are merged."""
    shown = "; ".join(" and ".join(map(quoted, group)) for group in groups[:_GROUPS_SHOWN])
    if len(groups) > _GROUPS_SHOWN:
        shown += f"; and {len(groups) - _GROUPS_SHOWN:,} more"
    if are_merged:
        message = f"these labels are merged, each into the first: {shown}. "
        notes.add("merged_labels", message + "data.merge_labels=false parts them.", len(groups))
    else:
        message = f"these labels look alike, and are read as different classes: {shown}. "
        notes.add("distinct_labels", message + "data.merge_labels=true merges them.", len(groups))


def _variant_groups(
    train: Counter[str], labels: Collection[str], known: Collection[str]
) -> list[list[str]]:
    """Group the spellings of each label that has several, with the one to keep first."""
    by_normal_form: defaultdict[str, list[str]] = defaultdict(list)
    for label in sorted({*labels, *known}):
        by_normal_form[_normal_form(label)].append(label)
    return [
        _best_spelling_first(group, train, known)
        for group in by_normal_form.values()
        if len(group) > 1 and not all(label in known for label in group)
    ]


def _normal_form(label: str) -> str:
    """Reduce a label to what is left without case, spacing, invisible characters or a last `.0`."""
    visible = "".join(character for character in label if character not in _INVISIBLE)
    plain = " ".join(visible.casefold().split())
    number = _WHOLE_NUMBER.fullmatch(plain)
    return number[1] if number else plain


def _best_spelling_first(
    group: list[str], train: Counter[str], known: Collection[str]
) -> list[str]:
    """Sort the spellings of one label, starting with the one that the others are merged into.

    Lower case wins a close count, so that chance does not spell each class another way.
    """
    highest_count = max(train[label] for label in group)
    return sorted(
        group,
        key=lambda label: (
            label not in known,
            label not in train,
            len(label),
            train[label] < highest_count / 2,
            not label.islower(),
            -train[label],
        ),
    )


def _respelled(example: Example, spelling: Mapping[str, str]) -> Example:
    """Return the example with each label in the spelling that is kept."""
    targets = []
    for target in example.targets:
        labels = dict.fromkeys(spelling.get(label, label) for label in target.labels)
        targets.append(replace(target, labels=tuple(labels)))
    return replace(example, targets=tuple(targets))
