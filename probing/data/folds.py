"""Cross-validation: a file's units, in folds that are stratified and keep related records whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from probing.data import numbers, stratify
from probing.data.example import Example
from probing.data.splits import Split
from probing.data.stratify import Component
from probing.data.units import find_units
from probing.errors import file_error, quoted
from probing.terminal import Notes

_TRAIN_AND_DEV = (4, 1)
_LEAST_DOCUMENTS = 3


class Fold(NamedTuple):
    """The sorted numbers of each part's sentences: values of the whole file's `sentence_of`."""

    train: list[int]
    dev: list[int]
    test: list[int]


def cut_folds(
    split: Split, count: int, seed: int, is_regression: bool, notes: Notes, rule: str = "auto"
) -> tuple[dict[str, Split], list[Fold]]:
    """Return the final probe's train and dev, with the whole file as test; and the folds."""
    joined = find_units(split.examples, rule, _LEAST_DOCUMENTS)
    joined.note_stock_phrases(notes)
    pairs = zip(split.examples, joined.unit_of, strict=True)
    examples = [replace(example, unit=unit) for example, unit in pairs]
    whole, how = Split.of(examples), joined.name
    strata = stratify.strata_of(examples, is_regression)
    ordered = stratify.ordered(examples, joined.members, strata, seed)
    # With two folds, each test part is the other's train and dev.
    needed = 4 if count == 2 else count
    if whole.units < needed:
        raise file_error(
            examples[0].source,
            None,
            f"cut by {how}, with copies of a text together, it has {whole.units:,} independent "
            f"unit(s) with targets, but data.folds={count} needs {needed}. Lower data.folds, or "
            f"add data.{joined.advice}",
        )

    def sentences(part: Iterable[Component]) -> list[int]:
        return sorted({whole.sentence_of[index] for x in part for index in x.records})

    folds = []
    tests = stratify.share_out(ordered, [1] * count, train_first=False)
    for test in tests:
        held_out = {x.records[0] for x in test}
        rest = [x for x in ordered if x.records[0] not in held_out]
        train, dev = stratify.share_out(rest, _TRAIN_AND_DEV)
        folds.append(Fold(sentences(train), sentences(dev), sentences(test)))
    train, dev = stratify.share_out(ordered, _TRAIN_AND_DEV)
    sizes = [sum(len(x.records) for x in test) for test in tests]
    notes.add(
        "folds",
        f"the {len(examples):,} records are cut by {how} into {count} folds of {min(sizes):,} to "
        f"{max(sizes):,} (data.seed={seed}). Each is tested once, by a probe that never saw it.",
    )
    final = {"train": whole.only(set(sentences(train))), "dev": whole.only(set(sentences(dev)))}
    return final | {"test": whole}, folds


def check_folds(whole: Split, folds: Sequence[Fold], is_regression: bool, are_texts: bool) -> None:
    """Refuse a fold that cannot be fitted or scored."""
    source, classes = whole.examples[0].source, whole.label_counts
    for number, fold in enumerate(folds, 1):
        tested: list[Example] = []
        for name, units in fold._asdict().items():
            kept, part = set(units), f"the {name} part of fold {number}"
            pairs = zip(whole.examples, whole.sentence_of, strict=True)
            tested = [example for example, unit in pairs if unit in kept]
            if not any(example.targets for example in tested):
                cause = f"{part} has no targets, as too few records can be parted from the others."
                raise file_error(source, None, f"{cause} Add data, or change data.folds.")
            if is_regression:
                numbers.refuse_constant(tested, part, "Lower data.folds, or add other values.")
        if is_regression:
            continue
        counts = Counter(x for example in tested for t in example.targets for x in t.labels)
        if lacking := [x for x in sorted(classes) if counts[x] == classes[x]]:
            raise file_error(
                source,
                None,
                f"fold {number} would be trained without the class {quoted(lacking[0])}, whose "
                f"{classes[lacking[0]]:,} target(s) all lie in its test part. Add examples of it "
                "in other groups or documents, merge it with another class, or remove it."
                + numbers.regression_hint(classes),
            )
        if are_texts and (lacking := [x for x in sorted(classes) if not counts[x]]):
            raise file_error(
                source,
                None,
                f"fold {number} would be tested without the class {quoted(lacking[0])}: its "
                f"{classes[lacking[0]]:,} texts do not reach all {len(folds)} folds. Lower "
                "data.folds, add examples of it, or merge it with another class."
                + numbers.regression_hint(classes),
            )
