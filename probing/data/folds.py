"""Cut one file into folds for cross-validation. They are stratified, and keep units whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from probing.data import numbers, stratify
from probing.data.splits import Split
from probing.data.units import find_units
from probing.errors import ProbingError, file_error, quoted
from probing.terminal import Notes

_SHARES_OF_TRAIN_AND_DEV = (4, 1)
_LEAST_DOCUMENTS = 3


class Fold(NamedTuple):
    """The sentences of each part of one fold, as sorted values of the file's `sentence_of`."""

    train: list[int]
    dev: list[int]
    test: list[int]


def cut_folds(
    split: Split, count: int, seed: int, is_regression: bool, notes: Notes, rule: str = "auto"
) -> tuple[dict[str, Split], list[Fold]]:
    """Return the splits of a cross-validated corpus, and its `count` folds.

    Train and dev are those of the final probe, which is saved. Test is the whole file, since each
    example is tested in one fold. `rule` is the value of `data.units`.
    """
    units = find_units(split.examples, rule, _LEAST_DOCUMENTS)
    units.note_stock_phrases(notes)
    pairs = zip(split.examples, units.unit_of, strict=True)
    examples = [replace(example, unit=unit) for example, unit in pairs]
    whole = Split.from_examples(examples)
    # With two folds, each test part is the other's train and dev.
    needed = 4 if count == 2 else count
    if whole.units < needed:
        raise file_error(
            examples[0].source,
            None,
            f"cut by {units.name}, with copies of a text together, it has {whole.units:,} "
            f"independent unit(s) with targets, but data.folds={count} needs {needed}. Lower "
            f"data.folds, or add data.{units.advice}",
        )

    def sentences_in(part: Iterable[stratify.Unit]) -> list[int]:
        return sorted({whole.sentence_of[index] for index in stratify.examples_in(part)})

    strata = stratify.strata_of(examples, is_regression)
    ordered = stratify.ordered(examples, units.members, strata, seed)
    test_parts = stratify.share_out(ordered, [1] * count, train_first=False)
    folds = []
    for test in test_parts:
        held_out = set(stratify.examples_in(test))
        rest = [unit for unit in ordered if unit.examples[0] not in held_out]
        train, dev = stratify.share_out(rest, _SHARES_OF_TRAIN_AND_DEV)
        folds.append(Fold(sentences_in(train), sentences_in(dev), sentences_in(test)))

    sizes = [len(stratify.examples_in(test)) for test in test_parts]
    notes.add(
        "folds",
        f"the {len(examples):,} records are split by {units.name} into {count} folds of "
        f"{min(sizes):,} to {max(sizes):,} (data.seed={seed}). Each is tested once, by a probe "
        "that never saw it.",
    )
    train, dev = stratify.share_out(ordered, _SHARES_OF_TRAIN_AND_DEV)
    splits = {
        "train": whole.only(set(sentences_in(train))),
        "dev": whole.only(set(sentences_in(dev))),
        "test": whole,
    }
    return splits, folds


def check_folds(whole: Split, folds: Sequence[Fold], is_regression: bool, are_texts: bool) -> None:
    """Refuse a fold that cannot be fitted or scored."""
    source, class_counts = whole.examples[0].source, whole.label_counts
    for number, fold in enumerate(folds, 1):
        parts = {name: whole.only(set(sentences)) for name, sentences in fold._asdict().items()}
        for name, part in parts.items():
            title = f"the {name} part of fold {number}"
            if not part.targets:
                cause = f"{title} has no targets, as too few records can be parted from the others."
                raise file_error(source, None, f"{cause} Add data, or change data.folds.")
            if is_regression:
                advice = "Lower data.folds, or add other values."
                numbers.refuse_constant(part.examples, title, advice)
        if is_regression:
            continue

        tested_counts = parts["test"].label_counts
        for label, count in sorted(class_counts.items()):
            if tested_counts[label] == count:
                cause = (
                    f"fold {number} would be trained without the class {quoted(label)}, whose "
                    f"{count:,} target(s) all lie in its test part. Add examples of it in other "
                    "groups or documents, merge it with another class, or remove it."
                )
                raise _class_error(source, cause, class_counts)
        for label, count in sorted(class_counts.items()):
            if are_texts and not tested_counts[label]:
                cause = (
                    f"fold {number} would be tested without the class {quoted(label)}: its "
                    f"{count:,} texts do not reach all {len(folds)} folds. Lower data.folds, add "
                    "examples of it, or merge it with another class."
                )
                raise _class_error(source, cause, class_counts)


def _class_error(source: str, cause: str, class_counts: Counter[str]) -> ProbingError:
    """Return an error about a rare class, which suggests regression if the classes are numbers."""
    return file_error(source, None, cause + numbers.regression_hint(class_counts))
