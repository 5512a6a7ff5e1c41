"""A `Split` of examples, and the steps that choose its examples: a split column, and a limit."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from probing.data.example import Example
from probing.data.options import SourceOptions
from probing.data.units import count_targets, find_units, renumbered, sentence_numbers
from probing.errors import file_error
from probing.terminal import Notes

ExamplesBySplit = dict[str, list[Example]]


@dataclass(frozen=True)
class Split:
    """Examples in the order of their source, each with its sentence and its independent unit."""

    examples: Sequence[Example]
    sentence_of: Sequence[int]
    """Numbers what batches and `data.limit` count: a sentence, or a group if there are groups."""
    unit_of: Sequence[int]
    """Numbers what cuts, folds and intervals count. A probe's sentence lies within one unit."""

    @classmethod
    def from_examples(cls, examples: Sequence[Example], rule: str = "auto") -> Self:
        """Return a split that numbers the sentences and the units of these examples.

        `rule` is the value of `data.units`. Examples that a cut has given units keep them.
        """
        if all(example.unit is not None for example in examples):
            unit_of = renumbered(example.unit for example in examples)
        else:
            unit_of = find_units(examples, rule).unit_of
        numbered = zip(examples, sentence_numbers(examples), unit_of, strict=True)
        sentence_of = renumbered(
            (sentence if example.group is None else example.group, unit)
            for example, sentence, unit in numbered
        )
        return cls(examples, sentence_of, unit_of)

    @classmethod
    def one_by_one(cls, examples: Sequence[Example], rule: str = "auto") -> Self:
        """Return a split in which each example counts as a sentence, with its units found anew."""
        return cls(examples, range(len(examples)), find_units(examples, rule).unit_of)

    @property
    def sentences(self) -> int:
        """How many sentences or groups the split has."""
        return max(self.sentence_of, default=-1) + 1

    @property
    def units(self) -> int:
        """How many independent units have targets. This is the count that can be too small."""
        return self._count_with_targets(self.unit_of)

    @property
    def sentences_with_targets(self) -> int:
        """How many sentences or groups have targets."""
        return self._count_with_targets(self.sentence_of)

    @property
    def texts(self) -> int:
        """How many sentences, whole texts or pairs the split has, however they are grouped."""
        return len(set(sentence_numbers(self.examples))) if self.groups else self.sentences

    @property
    def groups(self) -> set[str]:
        """The names of the examples' groups."""
        return {example.group for example in self.examples if example.group is not None}

    @property
    def targets(self) -> int:
        """How many targets the split has."""
        return count_targets(self.examples)

    @property
    def label_counts(self) -> Counter[str]:
        """How often each label occurs."""
        return count_labels(self.examples)

    def only(self, sentences: Collection[int]) -> Self:
        """Return the part of the split that holds these sentences, numbered anew."""
        kept = [index for index, number in enumerate(self.sentence_of) if number in sentences]
        return type(self)(
            [self.examples[index] for index in kept],
            renumbered(self.sentence_of[index] for index in kept),
            renumbered(self.unit_of[index] for index in kept),
        )

    def _count_with_targets(self, number_of_example: Sequence[int]) -> int:
        """Count the groups that hold a target, given the number of each example's group."""
        pairs = zip(self.examples, number_of_example, strict=True)
        return len({number for example, number in pairs if example.targets})


def count_labels(examples: Iterable[Example]) -> Counter[str]:
    """Count how often each label occurs among the examples' targets."""
    targets = (target for example in examples for target in example.targets)
    return Counter(label for target in targets for label in target.labels)


def limited_split(
    examples: Sequence[Example], name: str, data: SourceOptions, counts_examples: bool = False
) -> Split:
    """Return what `data.limit` or `data.subsample` keeps of a split's examples, with its units.

    The limit counts sentences or groups, or with `counts_examples` single examples.
    """
    if counts_examples:
        kept = sorted(kept_numbers(data, len(examples), name))
        return Split.one_by_one([examples[index] for index in kept], data.units)
    whole = Split.from_examples(examples, data.units)
    return whole.only(kept_numbers(data, whole.sentences, name)) if data.is_part else whole


def kept_numbers(data: SourceOptions, total: int, split_name: str) -> set[int]:
    """Return which of the numbers below `total` are kept by `data.limit` or `data.subsample`."""
    if not data.subsample:
        return set(range(total)[: data.limit])

    # With a hash, the draw outlives a new Python version, and a larger draw holds a smaller one.
    def rank(number: int) -> bytes:
        return hashlib.sha256(f"{data.seed} {split_name} {number}".encode()).digest()

    return set(sorted(range(total), key=rank)[: data.subsample])


def by_column(by_file: Mapping[str, list[Example]], notes: Notes) -> ExamplesBySplit:
    """Assign rows to splits as a table's split column says, if there is one.

    Each file gives only the rows of its own split, but the training file also gives the splits
    that have no file.
    """
    if not any(row.split for rows in by_file.values() for row in rows):
        return dict(by_file)
    splits = {}
    for name in dict.fromkeys(("train", "dev", *by_file, "test")):
        if name in by_file:
            marked = name.removesuffix("_mismatched")
            rows = [row for row in by_file[name] if row.split in (marked, None)]
            if not rows:
                raise file_error(
                    by_file[name][0].source,
                    None,
                    f"its split column gives no row to {marked}. To read them all, set the key "
                    "columns.split=none.",
                )
        else:
            rows = [row for row in by_file.get("train", ()) if row.split == name]
        if rows:
            splits[name] = rows
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items())
    unused = sum(map(len, by_file.values())) - sum(map(len, splits.values()))
    remark = f"; {unused:,} rows of other splits are not used" if unused else ""
    notes.add("split_column", f"the split column gives {sizes} rows{remark}.")
    return splits


def rows_to_test(
    source: str, examples: list[Example], notes: Notes, split: str = "test"
) -> list[Example]:
    """Return the rows of a scored source that its split column, if any, assigns to `split`."""
    kept = [example for example in examples if example.split in (split, None)]
    if not kept:
        raise file_error(
            source,
            None,
            f"its split column gives no row to {split}. To score them all, set "
            "task.columns.split=none.",
        )
    unused = len(examples) - len(kept)
    message = f"{unused:,} rows of {source} are not {split} rows, and are not used."
    notes.add("split_column", message, unused)
    return kept


def as_whole_texts(examples: Iterable[Example]) -> list[Example]:
    """Turn each example whose only target spans all its words into a whole text.

    That is how jiant's format writes a whole text, so such a file can stand beside a table.
    """
    converted = []
    for example in examples:
        all_words = ((0, len(example.words)),)
        if not example.texts and [target.spans for target in example.targets] == [all_words]:
            target = replace(example.targets[0], whole_text=True)
            converted.append(replace(example, targets=(target,), texts=example.typed_texts))
        else:
            converted.append(example)
    return converted
