"""Cut dev and test from training examples, so that related examples stay on one side.

Only hashes of the content decide, so a cut outlives a renamed file and a new version of Python.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from probing.data import stratify
from probing.data.example import Example
from probing.data.splits import ExamplesBySplit
from probing.data.units import Units, find_units, renumbered
from probing.errors import ProbingError, file_error
from probing.terminal import Notes

_HELD_OUT_SHARE = 0.1
_MATCHED_GENRES = {"fiction", "government", "slate", "telephone", "travel"}
_MISMATCHED_GENRES = {"facetoface", "letters", "nineeleven", "oup", "verbatim"}


def cut(
    examples: Sequence[Example],
    held_out: Sequence[str],
    seed: int,
    notes: Notes,
    is_regression: bool = False,
    rule: str = "auto",
) -> ExamplesBySplit:
    """Return train and the `held_out` splits, which get about a tenth of the targets each.

    Units stay whole. Where each example has one label, the cut is stratified. `rule` is the value
    of `data.units`.
    """
    units = find_units(examples, rule, least_documents=len(held_out) + 1)
    units.note_stock_phrases(notes)
    members = units.members
    units_with_targets = sum(any(examples[index].targets for index in unit) for unit in members)
    if units_with_targets <= len(held_out):
        raise file_error(
            examples[0].source,
            None,
            f"cut by {units.name}, with copies of a text together, it has {units_with_targets} "
            f"independent unit(s) with targets, too few to cut {' and '.join(held_out)} from. "
            f"Add more, or give data.dev= a file of its own.{units.advice}",
        )

    strata = None
    if stratify.has_one_label_each(examples):
        strata = stratify.strata_of(examples, is_regression)
    if strata:
        parts = _stratified_parts(examples, members, strata, len(held_out), seed)
    else:
        parts = _random_parts(examples, members, len(held_out), seed)

    split_of_example: dict[int, str] = {}
    for name, part in zip(held_out, parts, strict=True):
        split_of_example |= dict.fromkeys(part, name)
    splits: ExamplesBySplit = {name: [] for name in ("train", *held_out)}
    for index, example in enumerate(examples):
        name = split_of_example.get(index, "train")
        splits[name].append(replace(example, unit=units.unit_of[index]))

    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    if strata:
        sizes += ", stratified"
    notes.add(
        "cut_splits", f"the records are split by {units.name} into {sizes} (data.seed={seed})."
    )
    return splits


def _stratified_parts(
    examples: Sequence[Example],
    members: list[list[int]],
    strata: list[list[str]],
    count: int,
    seed: int,
) -> list[list[int]]:
    """Return the examples' indices in `count` held-out parts, each with its share of each class."""
    shares = [round(1 / _HELD_OUT_SHARE) - count] + [1] * count
    _train, *parts = stratify.share_out(stratify.ordered(examples, members, strata, seed), shares)
    return [stratify.examples_in(part) for part in parts]


def _random_parts(
    examples: Sequence[Example], members: list[list[int]], count: int, seed: int
) -> list[list[int]]:
    """Return the examples' indices in `count` held-out parts, drawn without regard to labels."""
    shuffled = sorted(members, key=lambda unit: _rank(seed, examples[unit[0]].letters))
    sizes = [sum(bool(examples[index].targets) for index in unit) for unit in shuffled]
    free_sizes = {number: size for number, size in enumerate(sizes) if size}
    parts = []
    for _ in range(count):
        taken = _take_units(free_sizes, _HELD_OUT_SHARE * sum(sizes))
        parts.append([index for number in taken for index in shuffled[number]])
    return parts


def _take_units(free_sizes: dict[int, int], wanted: float) -> list[int]:
    """Remove units of about the wanted size in all from `free_sizes`, and return their numbers.

    A unit that would overshoot far is passed over, and two units are left for the other splits.
    """
    chosen: list[int] = []
    taken = 0
    most_units = len(free_sizes) - 2
    for number, size in free_sizes.items():
        if taken < wanted and taken + size <= 1.5 * wanted and len(chosen) < most_units:
            chosen.append(number)
            taken += size
    if not chosen or (taken < wanted / 4 and len(chosen) < most_units):
        others = sorted(free_sizes.keys() - set(chosen))
        chosen.append(min(others, key=lambda number: free_sizes[number]))
    for number in chosen:
        del free_sizes[number]
    return chosen


def cut_texts(
    examples: Sequence[Example], seed: int, notes: Notes, rule: str | None = None
) -> ExamplesBySplit:
    """Cut dev from a classifier's examples.

    `rule` is the value of `data.units`. An open corpus gives none, so that its cut never moves,
    and is cut by its first texts. MNLI never trains on five of its genres, so where those are
    mixed in, they become `dev_mismatched`.
    """
    matched = [example for example in examples if example.genre not in _MISMATCHED_GENRES]
    mismatched = [example for example in examples if example.genre in _MISMATCHED_GENRES]
    is_mnli = matched and mismatched and all(pair.genre in _MATCHED_GENRES for pair in matched)
    if is_mnli:
        examples = matched
    keys = [example.texts[0].casefold() for example in examples]
    if rule is None:
        splits = _cut_dev(examples, Units(renumbered(keys)), "first text", keys, seed, notes)
    else:
        units = find_units(examples, rule)
        splits = _cut_dev(examples, units, units.name, keys, seed, notes)
    if is_mnli:
        message = f"{len(mismatched):,} rows of MNLI's mismatched genres are not trained on."
        notes.add("mismatched_genres", message, len(mismatched))
        splits["dev_mismatched"] = mismatched
    return splits


def cut_questions(
    questions: Sequence[Example], seed: int, notes: Notes, rule: str | None = None
) -> ExamplesBySplit:
    """Cut dev from questions by whole articles, or by paragraphs if there is only one article.

    `rule` is as for `cut_texts`.
    """
    keys = [question.document or "" for question in questions]
    unit_name = "article"
    if len(set(keys)) == 1:
        keys = [question.paragraph for question in questions]
        unit_name = "paragraph"
    units = Units(renumbered(keys)) if rule is None else find_units(questions, rule)
    return _cut_dev(questions, units, unit_name, keys, seed, notes)


def _cut_dev(
    examples: Sequence[Example],
    units: Units,
    unit_name: str,
    keys: Sequence[str],
    seed: int,
    notes: Notes,
) -> ExamplesBySplit:
    """Hold out a tenth of the examples as dev, taking units in the order of their keys' hashes."""
    if units.count < 2:
        raise ProbingError(
            f"cut by {unit_name}, data.train is one independent unit, too few to cut dev from. "
            f"Give data.dev= a file of its own.{units.advice}"
        )
    units.note_stock_phrases(notes)

    def rank(unit: list[int]) -> bytes:
        return _rank(seed, min(keys[index] for index in unit))

    held_out: set[int] = set()
    for unit in sorted(units.members, key=rank):
        # A unit that holds most of the data must stay in train.
        fits = len(held_out) + len(unit) <= len(examples) / 2
        if fits and len(held_out) < _HELD_OUT_SHARE * len(examples):
            held_out.update(unit)
    sizes = f"{len(examples) - len(held_out):,} train, {len(held_out):,} dev"
    notes.add(
        "cut_splits", f"the examples are split by {unit_name} into {sizes} (data.seed={seed})."
    )
    return {
        "train": [example for index, example in enumerate(examples) if index not in held_out],
        "dev": [example for index, example in enumerate(examples) if index in held_out],
    }


def _rank(seed: int, key: str) -> bytes:
    """Return a sort key that orders texts at random, in an order that the seed decides."""
    return hashlib.sha256(f"{seed} {key}".encode()).digest()
