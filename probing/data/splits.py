"""Splits, and cutting them from one file so that related records stay together."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from probing.data import stratify
from probing.data.example import Example
from probing.data.formats.squad import Question
from probing.data.options import SourceOptions
from probing.data.tables.examples import LabelledText
from probing.data.units import Units, find_units, renumbered, sentence_numbers
from probing.errors import ProbingError, file_error
from probing.terminal import Notes

Item = TypeVar("Item", LabelledText, Question)
Marked = TypeVar("Marked", Example, LabelledText)

_HELD_OUT_SHARE = 0.1
_MATCHED_GENRES = {"fiction", "government", "slate", "telephone", "travel"}
_MISMATCHED_GENRES = {"facetoface", "letters", "nineeleven", "oup", "verbatim"}


@dataclass(frozen=True)
class Split:
    """Records in the order of their file, each with its sentence and its independent unit."""

    examples: Sequence[Example]
    sentence_of: Sequence[int]
    """What batches and `data.limit` count: a sentence, or a group if the records have one."""
    unit_of: Sequence[int]
    """What cuts, folds and intervals count. Each sentence lies within one unit."""

    @classmethod
    def of(cls, examples: Sequence[Example], rule: str = "auto") -> Self:
        """Number the sentences and the units. `rule` is the value of `data.units`."""
        if all(example.unit is not None for example in examples):
            unit_of = renumbered(example.unit for example in examples)
        else:
            unit_of = find_units(examples, rule).unit_of
        sentence_of = renumbered(
            (sentence if example.group is None else example.group, unit)
            for example, sentence, unit in zip(
                examples, sentence_numbers(examples), unit_of, strict=True
            )
        )
        return cls(examples, sentence_of, unit_of)

    @property
    def sentences(self) -> int:
        """How many sentences or groups it has."""
        return max(self.sentence_of, default=-1) + 1

    @property
    def units(self) -> int:
        """How many independent units have targets. This is the count that can be too few."""
        pairs = zip(self.examples, self.unit_of, strict=True)
        return len({unit for example, unit in pairs if example.targets})

    @property
    def texts(self) -> int:
        """How many sentences, whole texts or pairs it has, however they are grouped."""
        return len(set(sentence_numbers(self.examples))) if self.groups else self.sentences

    @property
    def groups(self) -> set[str]:
        return {example.group for example in self.examples if example.group is not None}

    @property
    def targets(self) -> int:
        return sum(len(example.targets) for example in self.examples)

    @property
    def sentences_with_targets(self) -> int:
        return len({s for e, s in zip(self.examples, self.sentence_of, strict=True) if e.targets})

    @property
    def label_counts(self) -> Counter[str]:
        return Counter(x for e in self.examples for target in e.targets for x in target.labels)

    def only(self, sentences: Collection[int]) -> Self:
        """The records of these sentences, which are numbered anew."""
        kept = [index for index, number in enumerate(self.sentence_of) if number in sentences]
        return type(self)(
            [self.examples[index] for index in kept],
            renumbered(self.sentence_of[index] for index in kept),
            renumbered(self.unit_of[index] for index in kept),
        )


def kept_units(data: SourceOptions, total: int, split: str) -> set[int]:
    """The numbers of the sentences that `data.limit` or `data.subsample` keeps of a split."""
    if not data.subsample:
        return set(range(total)[: data.limit])

    # By hash, so that the draw outlives a new Python version, and a larger one holds a smaller.
    def rank(number: int) -> bytes:
        return hashlib.sha256(f"{data.seed} {split} {number}".encode()).digest()

    return set(sorted(range(total), key=rank)[: data.subsample])


def part_title(data: SourceOptions, units: str, whole: str) -> str:
    """What to call that part of a corpus."""
    if data.subsample:
        return f"{data.subsample:,} random {units} (data.seed={data.seed}) of each split of {whole}"
    return f"the first {data.limit:,} {units} of each split of {whole}"


def rows_to_test(
    name: str, examples: list[Example], notes: Notes, split: str = "test"
) -> list[Example]:
    """Of a file that is only scored. As in data.test, a split column says which rows are meant."""
    kept = [example for example in examples if example.split in (split, None)]
    if not kept:
        cause = f"its split column gives no row to {split}. To score them all, set "
        raise file_error(name, None, cause + "task.columns.split=none.")
    left = len(examples) - len(kept)
    message = f"{left:,} rows of {name} are not {split} rows, and are not used."
    notes.add("split_column", message, left)
    return kept


def by_column(files: Mapping[str, list[Marked]], notes: Notes) -> dict[str, list[Marked]]:
    """Follow a table's split column. The training file also gives splits that have no file."""
    if not any(row.split for rows in files.values() for row in rows):
        return dict(files)
    splits = {}
    for name in dict.fromkeys(("train", "dev", *files, "test")):
        own = name.removesuffix("_mismatched")
        if name in files:
            splits[name] = [row for row in files[name] if row.split in (own, None)]
            if not splits[name]:
                cause = f"its split column gives no row to {own}. To read them all, set the key "
                raise file_error(files[name][0].source, None, cause + "columns.split=none.")
        elif rows := [row for row in files.get("train", ()) if row.split == name]:
            splits[name] = rows
    counts = ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items())
    left = sum(map(len, files.values())) - sum(map(len, splits.values()))
    unused = f"; {left:,} rows of other splits are not used" if left else ""
    notes.add("split_column", f"the split column gives {counts} rows{unused}.")
    return splits


def cut(
    examples: Sequence[Example],
    held_out: Sequence[str],
    seed: int,
    notes: Notes,
    is_regression: bool = False,
    rule: str = "auto",
) -> dict[str, list[Example]]:
    """Take about a tenth of the targets for each held-out split, in whole units.

    Where each record has one label, the cut is stratified.
    """
    joined = find_units(examples, rule, least_documents=len(held_out) + 1)
    joined.note_stock_phrases(notes)
    units = joined.members
    with_targets = sum(any(examples[index].targets for index in unit) for unit in units)
    if with_targets <= len(held_out):
        raise file_error(
            examples[0].source,
            None,
            f"cut by {joined.name}, with copies of a text together, it has {with_targets} "
            f"independent unit(s) with targets, too few to cut {' and '.join(held_out)} from. "
            f"Add more, or give data.dev= a file of its own.{joined.advice}",
        )
    is_simple = stratify.has_one_label_each(examples)
    if strata := stratify.strata_of(examples, is_regression) if is_simple else None:
        shares = [round(1 / _HELD_OUT_SHARE) - len(held_out)] + [1] * len(held_out)
        _, *parts = stratify.share_out(stratify.ordered(examples, units, strata, seed), shares)
        taken = [[component.records for component in part] for part in parts]
    else:
        taken = _at_random(examples, units, len(held_out), seed)
    split_of = {i: x for x, part in zip(held_out, taken, strict=True) for u in part for i in u}
    splits: dict[str, list[Example]] = {name: [] for name in ("train", *held_out)}
    for index, example in enumerate(examples):
        splits[split_of.get(index, "train")].append(replace(example, unit=joined.unit_of[index]))
    counts = ", ".join(f"{len(part):,} {name}" for name, part in splits.items())
    counts += ", stratified" if strata else ""
    message = f"the records are cut by {joined.name} into {counts} (data.seed={seed})."
    notes.add("cut_splits", message)
    return splits


def _at_random(
    examples: Sequence[Example], units: list[list[int]], parts: int, seed: int
) -> list[list[list[int]]]:
    """The units of each held-out split."""

    # By content, so that the cut outlives a renamed file and a new Python version.
    def rank(unit: list[int]) -> bytes:
        return hashlib.sha256(f"{seed} {examples[unit[0]].letters}".encode()).digest()

    units = sorted(units, key=rank)
    sizes = [sum(bool(examples[index].targets) for index in unit) for unit in units]
    free = {number: size for number, size in enumerate(sizes) if size}
    return [[units[n] for n in _take(free, _HELD_OUT_SHARE * sum(sizes))] for _ in range(parts)]


def _take(free: dict[int, int], wanted: float) -> list[int]:
    """Remove units of about this size in all. Those that would overshoot far are passed over."""
    chosen, taken = list[int](), 0
    for number, size in free.items():
        if taken < wanted and taken + size <= 1.5 * wanted and len(chosen) < len(free) - 2:
            chosen.append(number)
            taken += size
    if not chosen or (taken < wanted / 4 and len(chosen) < len(free) - 2):
        chosen.append(min(sorted(free.keys() - set(chosen)), key=free.__getitem__))
    for number in chosen:
        del free[number]
    return chosen


def cut_texts(
    items: Sequence[LabelledText], seed: int, notes: Notes, rule: str | None = None
) -> dict[str, list[LabelledText]]:
    """Cut dev from a classifier's rows: by units under a `rule`, or as the open corpus is cut.

    MNLI never trains on five of its genres, so where they are mixed in, they are set apart.
    """
    matched = [item for item in items if item.genre not in _MISMATCHED_GENRES]
    mismatched = [item for item in items if item.genre in _MISMATCHED_GENRES]
    is_mnli = matched and mismatched and all(item.genre in _MATCHED_GENRES for item in matched)
    items = matched if is_mnli else items
    names = [item.texts[0].casefold() for item in items]
    splits = _cut_dev(items, names, "first text", seed, notes, rule)
    if is_mnli:
        message = f"{len(mismatched):,} rows of MNLI's mismatched genres are not trained on."
        notes.add("mismatched_genres", message, len(mismatched))
        splits["dev_mismatched"] = mismatched
    return splits


def cut_questions(
    items: Sequence[Question], seed: int, notes: Notes, rule: str | None = None
) -> dict[str, list[Question]]:
    """Hold out whole articles, or paragraphs if there is one article. `rule` is as for texts."""
    if len({item.article for item in items}) > 1:
        return _cut_dev(items, [item.article for item in items], "article", seed, notes, rule)
    return _cut_dev(items, [item.context for item in items], "paragraph", seed, notes, rule)


def _cut_dev(
    items: Sequence[Item], names: Sequence[str], how: str, seed: int, notes: Notes, rule: str | None
) -> dict[str, list[Item]]:
    """Hold out units in the order of their names' hashes. Without a rule, a name is a unit."""
    units = Units(renumbered(names)) if rule is None else find_units(items, rule)
    if rule is not None and isinstance(items[0], LabelledText):
        how = units.name
    if units.count < 2:
        raise ProbingError(
            f"cut by {how}, data.train is one independent unit, too few to cut dev from. "
            f"Give data.dev= a file of its own.{units.advice}"
        )
    units.note_stock_phrases(notes)

    def rank(unit: list[int]) -> bytes:
        return hashlib.sha256(f"{seed} {min(names[index] for index in unit)}".encode()).digest()

    held_out: set[int] = set()
    for unit in sorted(units.members, key=rank):
        # A unit that holds most of the data must stay in train.
        fits = len(held_out) + len(unit) <= len(items) / 2
        if fits and len(held_out) < _HELD_OUT_SHARE * len(items):
            held_out.update(unit)
    counts = f"{len(items) - len(held_out):,} train, {len(held_out):,} dev"
    notes.add("cut_splits", f"the examples are cut by {how} into {counts} (data.seed={seed}).")
    return {
        "train": [item for index, item in enumerate(items) if index not in held_out],
        "dev": [item for index, item in enumerate(items) if index in held_out],
    }
