"""Other files on which a trained probe is scored: held to its targets, its labels and no more."""

from collections import Counter

from probing.data import labels, numbers, splits
from probing.data.corpus import Corpus, as_whole_texts
from probing.data.example import BAD, GOOD, Example
from probing.data.options import DataOptions
from probing.data.splits import Split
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
    split = Split.of(_unseen(name, examples, corpus, notes))
    classes = split.label_counts if corpus.task.has_classes else Counter[str]()
    if classes:
        counts = {"train": Counter(corpus.labels), "transfer": classes}
        split = split.respelled(labels.respellings(counts, data.merge_labels, notes))
    whole, split = split, split.only(splits.kept_units(data, split.sentences, "test"))
    if not split.targets:
        cause = "the part of it that data.limit or data.subsample keeps has no targets. Keep more."
        raise file_error(name, None, cause)
    if corpus.task.is_regression:
        numbers.refuse_constant(split.examples, "this transfer data", "Add other values.")
    elif classes:
        classes = split.label_counts
        if data.limit:
            labels.note_dropped({name: whole.label_counts}, {name: classes}, data.limit, notes)
        _check_labels(name, classes, corpus, data.allow_unseen_labels, notes)
    labels.note_scored_split(name, classes, split.targets, notes)
    return split


def _unseen(name: str, examples: list[Example], corpus: Corpus, notes: Notes) -> list[Example]:
    """Without the texts that the probe is fitted or chosen on."""
    seen = {e.letters for split in ("train", "dev") for e in corpus.splits[split].examples}
    kept = [example for example in examples if example.letters not in seen]
    message = f"texts of {name} also occur in train or dev, and are left out"
    if {t.labels for e in examples for t in e.targets} == {(GOOD,), (BAD,)}:
        # Half a minimal pair cannot be scored as one.
        halved = {e.group for e in examples if e.letters in seen} - {None}
        kept = [example for example in kept if example.group not in halved]
        if halved:
            message = f"texts of {name} are left out, as a text of their pair is in train or dev"
    if not any(example.targets for example in kept):
        cause = "all of its texts also occur in train or dev, so nothing is left to score. "
        raise file_error(name, None, cause + "Give transfer.data other texts.")
    dropped = len(examples) - len(kept)
    notes.add("transfer_overlap", f"{dropped:,} of {len(examples):,} {message}.", dropped)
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
            "by name: rename them, or if only their spelling differs, set data.merge_labels=true.",
        )
    message = f"labels of {name} never occur in train, and are scored as misses: {shown}."
    notes.add("unseen_labels", f"{unseen.total():,} {message}", unseen.total())
