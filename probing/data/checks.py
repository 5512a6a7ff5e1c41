"""Check a probe's corpus: refuse what cannot be trained or scored, and note what would surprise."""

from collections.abc import Iterable, Sequence

from probing.data import limits, numbers
from probing.data.corpus import Corpus
from probing.data.example import Example
from probing.data.folds import check_folds
from probing.data.labels import note_scored_split, refuse_unseen
from probing.data.units import note_few_units
from probing.errors import ProbingError, quoted
from probing.terminal import Notes

_TARGET_KIND_BY_TEXTS = ("a span", "a whole text", "a pair of texts")


def check_probe_corpus(corpus: Corpus, notes: Notes, allow_unseen_labels: bool = False) -> None:
    """Run every check on the splits of a probe's corpus."""
    task = corpus.task
    _refuse_empty_splits(corpus)
    if not task.is_tree:
        check_like_train(corpus, list(corpus.all_examples()))
    if task.is_regression:
        for name, split in corpus.splits.items():
            advice = "Check task.columns.label, or add rows with other values."
            numbers.refuse_constant(split.examples, f"the {name} split", advice)
    if task.positive_label is not None:
        _check_positive_label(corpus)
    if task.has_classes:
        _check_label_set(corpus)
        if not allow_unseen_labels:
            source = corpus.splits["dev"].examples[0].source
            refuse_unseen(corpus.label_counts, source, "task.columns.label")
    if corpus.folds:
        check_folds(corpus.test, corpus.folds, task.is_regression, are_texts=corpus.texts > 0)

    if corpus.multi_label and task.multi_label is None:
        notes.add("multi_label", "some targets have no label or several: the task is multi-label.")
    for name in corpus.scored:
        split = corpus.splits[name]
        if task.has_classes:
            _note_unseen_labels(corpus, name, notes)
        if not corpus.folds:
            _note_overlap(corpus, name, notes)
        classes = corpus.label_counts[name] if task.has_classes else None
        note_scored_split(name, classes, split.targets, notes)
        note_few_units(name, split.examples, split.units, notes)


def check_like_train(corpus: Corpus, examples: Sequence[Example]) -> None:
    """Refuse targets of another kind than train's, which would be scored on another task."""
    check_targets(corpus, examples)
    first = next(example for example in corpus.all_examples() if example.targets)
    for example in examples:
        if example.targets and bool(example.turns) != bool(first.turns):
            chat, other = (example, first) if example.turns else (first, example)
            raise other.error(
                f"this is no conversation, but {chat.place} is one. Give all rows and files the "
                "same layout."
            )
        if example.targets and len(example.texts) != corpus.texts:
            role = "text2" if example.texts and first.texts else "word"
            fewer, more = sorted((example, first), key=lambda either: len(either.texts))
            raise fewer.error(
                f"the target is {_TARGET_KIND_BY_TEXTS[len(fewer.texts)]}, but that of "
                f"{more.place} is {_TARGET_KIND_BY_TEXTS[len(more.texts)]}. Give all files the "
                f"same columns, or leave one out, as with task.columns.{role}=none."
            )


def check_targets(corpus: Corpus, examples: Iterable[Example]) -> None:
    """Refuse a target that has more or fewer spans or labels than the corpus's task."""
    task = corpus.task
    for example in examples:
        for target in example.targets:
            if len(target.spans) != corpus.spans:
                raise example.error(
                    f"a target has {len(target.spans)} span(s), but task={task.name} has "
                    f"{corpus.spans} here. Give every target as many, or choose another task."
                )
            if len(target.labels) != 1 and not corpus.multi_label:
                is_inferred = task.multi_label is None
                subject = "the training targets have" if is_inferred else f"task={task.name} has"
                raise example.error(
                    f"a target has {len(target.labels)} labels, but {subject} "
                    "one for each. Correct it, or set task.multi_label=true."
                )


def _refuse_empty_splits(corpus: Corpus) -> None:
    for name, split in corpus.splits.items():
        if not split.targets:
            source = f" ({split.examples[0].source})" if split.examples else ""
            raise ProbingError(
                f"The {name} split{source} has no targets for task={corpus.task.name}. "
                "Check that the file has that annotation, and that data.limit is not too small."
            )


def _check_label_set(corpus: Corpus) -> None:
    """Refuse too many labels, too few, or none that counts in the score."""
    task, source = corpus.task, corpus.splits["train"].examples[0].source
    if len(corpus.all_labels) > limits.LABELS:
        raise ProbingError(
            f"{source}: there are {len(corpus.all_labels):,} different labels, over the limit of "
            f"{limits.LABELS:,}. Check that the label column is the right one."
        )
    if len(corpus.labels) < (1 if corpus.multi_label else 2):
        raise ProbingError(
            f"{source}: the training targets have only the labels {corpus.labels}, so a probe "
            "has nothing to tell apart. Add targets with other labels."
        )
    if not set(corpus.labels) & set(corpus.scored_labels):
        raise ProbingError(
            f"{source}: none of the labels {quoted(corpus.labels)} counts in the F1 of "
            f"task={task.name} (task.scored_labels is '{task.scored_labels}'). "
            "To score them all, set 'task.scored_labels=.*'."
        )


def _check_positive_label(corpus: Corpus) -> None:
    """Refuse a `task.positive_label` that is not one of exactly two labels."""
    setting = f"task.positive_label={corpus.task.positive_label}"
    if not corpus.task.has_classes or len(corpus.labels) != 2:
        raise ProbingError(f"{setting} needs a task with exactly two labels. Leave it out.")
    if corpus.positive_label is None:
        raise ProbingError(f"{setting} is no label of train. Name one of {quoted(corpus.labels)}.")


def _note_unseen_labels(corpus: Corpus, name: str, notes: Notes) -> None:
    """Note the labels of a split that train lacks."""
    counts = corpus.label_counts[name]
    unseen = [label for label in corpus.all_labels[len(corpus.labels) :] if counts[label]]
    total = sum(counts[label] for label in unseen)
    message = f"{total:,} {name} targets have a label that train lacks, and count as wrong: "
    notes.add("unseen_labels", f"{message}{quoted(unseen, 200)}.", total)


def _note_overlap(corpus: Corpus, name: str, notes: Notes) -> None:
    """Note the sentences of a split that also occur in a split that the probe has seen."""
    split = corpus.splits[name]
    occur = "groups have a text that is" if split.groups else "sentences also occur"
    in_train = corpus.overlap(name)
    notes.add("overlap", f"{in_train:,} of {split.sentences:,} {name} {occur} in train.", in_train)
    if name == "test":
        in_dev = corpus.overlap("test", "dev")
        notes.add("overlap", f"{in_dev:,} test {occur} in dev.", in_dev)
