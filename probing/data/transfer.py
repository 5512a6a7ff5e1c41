"""Other files on which a trained probe is scored: held to its targets, its labels and no more."""

from collections import Counter

from probing.data import labels, numbers, overlap, splits
from probing.data.corpus import Corpus, as_whole_texts
from probing.data.example import Example
from probing.data.options import DataOptions
from probing.data.sorted_files import check_limit
from probing.data.splits import Split
from probing.data.units import note_few_units
from probing.errors import file_error, quoted
from probing.terminal import Notes


def transfer_split(
    name: str, examples: list[Example], corpus: Corpus, data: DataOptions, notes: Notes
) -> Split:
    """The file's examples that the corpus's probe can fairly be scored on."""
    examples = splits.rows_to_test(name, examples, notes)
    if corpus.texts == 1:
        examples = as_whole_texts(examples)
    if not corpus.task.is_tree:
        corpus.check_like_train(examples)
    split = Split.of(_unseen(name, examples, corpus, data.units, notes), data.units)
    whole, split = split, split.only(splits.kept_units(data, split.sentences, "test"))
    if not split.targets:
        cause = "the part of it that data.limit or data.subsample keeps has no targets. Keep more."
        raise file_error(name, None, cause)
    if not corpus.task.is_tree:
        check_limit(whole.examples, split.examples, data.limit, name, corpus.task.is_regression)
    classes = split.label_counts if corpus.task.has_classes else Counter[str]()
    if corpus.task.is_regression:
        numbers.refuse_constant(split.examples, "this transfer data", "Add other values.")
    elif classes:
        _check_labels(name, classes, corpus, data.allow_unseen_labels, notes)
    labels.note_scored_split(name, classes, split.targets, notes)
    note_few_units(name, split.examples, split.units, notes)
    return split


def _unseen(
    name: str, examples: list[Example], corpus: Corpus, rule: str, notes: Notes
) -> list[Example]:
    """Leave out the texts that the probe is fitted or chosen on."""
    seen = [*corpus.splits["train"].examples, *corpus.splits["dev"].examples]
    kept = overlap.unseen(examples, seen, rule)
    overlap.require_some(kept, name, "transfer.data", "train or dev")
    dropped = len(examples) - len(kept)
    message = f"{dropped:,} of {len(examples):,} texts of {name} are left out: they also occur in "
    notes.add("transfer_overlap", message + "train or dev, or share a unit with it.", dropped)
    return kept


def _check_labels(
    name: str, counts: Counter[str], corpus: Corpus, allow_unseen: bool, notes: Notes
) -> None:
    known = set(corpus.labels)
    unseen = Counter({label: n for label, n in counts.items() if label not in known})
    seen, shown = counts.total() - unseen.total(), quoted(sorted(unseen), 200)
    if seen < labels.LEAST_SEEN_SHARE * counts.total() and not allow_unseen:
        raise file_error(
            name,
            None,
            f"only {seen:,} of its {counts.total():,} labels occur in train, which has "
            f"{quoted(corpus.labels)}, where it has {quoted(sorted(unseen))}. Labels are matched "
            "by name: rename them.",
        )
    message = f"labels of {name} never occur in train, and are scored as misses: {shown}."
    notes.add("unseen_labels", f"{unseen.total():,} {message}", unseen.total())
