"""Load other data on which a trained probe is scored, and hold it to the probe's task."""

from collections import Counter

from probing.data import labels, loader, numbers, overlap, splits
from probing.data.checks import check_like_train
from probing.data.corpus import Corpus
from probing.data.example import Example
from probing.data.loader import Frames
from probing.data.options import DataOptions
from probing.data.reading import ROLES_FOR_CUTTING, Reading
from probing.data.sorted_files import check_limit
from probing.data.spellings import merge_spellings
from probing.data.splits import Split
from probing.data.units import note_few_units
from probing.errors import ProbingError, file_error, quoted
from probing.terminal import Notes


def load_transfer_split(
    source: str,
    corpus: Corpus,
    data: DataOptions,
    train_reading: Reading,
    notes: Notes,
    frames: Frames,
) -> Split:
    """Return the examples of a source on which the corpus's probe can fairly be scored.

    The source is read with the layout that `train_reading` found in the training file.
    """
    if not source:
        raise ProbingError("transfer.data holds an empty name. Give a path, or leave the key out.")
    task, choices = corpus.task, dict(train_reading.choices)
    reading = Reading(task, data.encoding, choices=choices, optional=ROLES_FOR_CUTTING)
    examples = loader.read_source(source, reading, frames)
    reading.report(notes)

    examples = loader.labelled_examples_of(source, examples, reading)
    if task.has_classes:
        examples = merge_spellings(
            {source: examples}, data.merge_labels, notes, reading.has_tag_set, known=corpus.labels
        )[source]
    examples = splits.rows_to_test(source, examples, notes)
    if corpus.texts == 1:
        examples = splits.as_whole_texts(examples)
    if not task.is_tree:
        check_like_train(corpus, examples)
    examples = _without_overlap(source, examples, corpus, data.units, notes)

    split = splits.limited_split(examples, "test", data)
    if not split.targets:
        cause = "the part of it that data.limit or data.subsample keeps has no targets. Keep more."
        raise file_error(source, None, cause)
    if not task.is_tree:
        check_limit(examples, split.examples, data.limit, source, task.is_regression)
    _check_scores_are_possible(source, split, corpus, data.allow_unseen_labels, notes)
    size = loader.describe_size([split], are_pairs=corpus.texts == 2)
    reading.note_read(f"{size} for transfer from {source}", notes)
    return split


def _without_overlap(
    source: str, examples: list[Example], corpus: Corpus, rule: str, notes: Notes
) -> list[Example]:
    """Leave out the texts on which the probe is fitted or chosen."""
    seen = [*corpus.splits["train"].examples, *corpus.splits["dev"].examples]
    kept = overlap.unseen(examples, seen, rule, ids_per_file=True)  # It is another data set.
    overlap.require_some(kept, source, "transfer.data", "train or dev")
    dropped = len(examples) - len(kept)
    notes.add(
        "transfer_overlap",
        f"{dropped:,} of {len(examples):,} texts of {source} are left out: they also occur in "
        "train or dev, or share a unit with it.",
        dropped,
    )
    return kept


def _check_scores_are_possible(
    source: str, split: Split, corpus: Corpus, allow_unseen: bool, notes: Notes
) -> None:
    """Refuse labels that the probe cannot be scored on, and caution where a score says little."""
    classes = split.label_counts if corpus.task.has_classes else None
    if corpus.task.is_regression:
        numbers.refuse_constant(split.examples, "this transfer data", "Add other values.")
    elif classes:
        _check_unseen_labels(source, classes, corpus.labels, allow_unseen, notes)
    labels.note_scored_split(source, classes, split.targets, notes)
    note_few_units(source, split.examples, split.units, notes)


def _check_unseen_labels(
    source: str, counts: Counter[str], train_labels: list[str], allow_unseen: bool, notes: Notes
) -> None:
    """Refuse a source whose labels nearly all lack from train, and note any others that do."""
    unseen_labels = sorted(counts.keys() - set(train_labels))
    unseen = sum(counts[label] for label in unseen_labels)
    seen = counts.total() - unseen
    if seen < labels.LEAST_SEEN_SHARE * counts.total() and not allow_unseen:
        raise file_error(
            source,
            None,
            f"only {seen:,} of its {counts.total():,} labels occur in train, which has "
            f"{quoted(train_labels)}, where it has {quoted(unseen_labels)}. Labels are matched "
            "by name: rename them.",
        )
    notes.add(
        "unseen_labels",
        f"{unseen:,} targets of {source} have a label that train lacks, and count as wrong: "
        f"{quoted(unseen_labels, 200)}.",
        unseen,
    )
