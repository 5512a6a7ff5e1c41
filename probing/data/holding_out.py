"""Cut a dev set from labelled texts or questions, so that related ones stay together."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from probing.data.formats.labelled_texts import LabelledText
from probing.data.formats.squad import Question
from probing.errors import ProbingError
from probing.terminal import Notes

Item = TypeVar("Item")

_SHARE = 0.1
_MATCHED_GENRES = {"fiction", "government", "slate", "telephone", "travel"}
_MISMATCHED_GENRES = {"facetoface", "letters", "nineeleven", "oup", "verbatim"}


def cut_texts(
    items: Sequence[LabelledText], seed: int, notes: Notes
) -> dict[str, list[LabelledText]]:
    """MNLI never trains on five of its genres, so where they are mixed in, they are set apart."""
    matched = [item for item in items if item.genre not in _MISMATCHED_GENRES]
    mismatched = [item for item in items if item.genre in _MISMATCHED_GENRES]
    is_mnli = matched and mismatched and all(item.genre in _MATCHED_GENRES for item in matched)
    splits = _cut(
        matched if is_mnli else items,
        lambda item: item.texts[0].casefold(),
        "first text",
        seed,
        notes,
    )
    if is_mnli:
        message = f"{len(mismatched):,} rows of MNLI's mismatched genres are not trained on."
        notes.add("mismatched_genres", message, len(mismatched))
        splits["dev_mismatched"] = mismatched
    return splits


def cut_questions(items: Sequence[Question], seed: int, notes: Notes) -> dict[str, list[Question]]:
    if len({item.article for item in items}) > 1:
        return _cut(items, lambda item: item.article, "article", seed, notes)
    return _cut(items, lambda item: item.context, "paragraph", seed, notes)


def _cut(
    items: Sequence[Item], unit_of: Callable[[Item], str], unit: str, seed: int, notes: Notes
) -> dict[str, list[Item]]:
    sizes = Counter(map(unit_of, items))
    if len(sizes) < 2:
        raise ProbingError(f"data.train has one {unit}, too few to cut dev from. Give data.dev=.")
    ranked = sorted(sizes, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    held, taken = set(), 0
    for name in ranked:
        # A unit that holds most of the data must stay in train.
        if taken < _SHARE * len(items) and taken + sizes[name] <= len(items) / 2:
            held.add(name)
            taken += sizes[name]
    counts = f"{len(items) - taken:,} train, {taken:,} dev"
    notes.add("cut_splits", f"the examples are cut by {unit} into {counts} (data.seed={seed}).")
    return {
        "train": [item for item in items if unit_of(item) not in held],
        "dev": [item for item in items if unit_of(item) in held],
    }
