"""A task's splits, checked, with their labels and where they came from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from probing import fingerprints
from probing.data import limits, numbers
from probing.data.example import Example
from probing.data.folds import Fold, check_folds
from probing.data.labels import note_scored_split, refuse_unseen
from probing.data.splits import Split
from probing.data.task import Task
from probing.data.units import note_few_units
from probing.errors import ProbingError, quoted
from probing.terminal import Notes

_KINDS = ("a span", "a whole text", "a pair of texts")


@dataclass(frozen=True)
class Origin:
    """Where a corpus came from."""

    name: str
    title: str
    used_by_paper: bool | None
    """Whether Merchant et al. used this corpus for the task; None for files and other tasks."""

    @property
    def description(self) -> str:
        verdict = {
            True: "; the corpus of Merchant et al.",
            False: "; not the corpus of Merchant et al., so not comparable with their scores",
            None: "",
        }
        return self.title + verdict[self.used_by_paper]


@dataclass(frozen=True)
class Corpus:
    """A task's splits, with what follows from them."""

    task: Task
    origin: Origin
    splits: Mapping[str, Split]
    """`train`, `dev` and, unless the user has none, `test`. With folds, `test` is the file."""
    real: "Corpus | None" = None
    """For a control task, the corpus whose labels it replaces. It keeps that one's inventory."""
    folds: Sequence[Fold] = ()
    """Cuts of the units of `test`."""
    transfer: Mapping[str, Split] = field(default_factory=dict)
    """Other data to score, by its path or key. It has no say in the labels or the fingerprint."""
    rows: int = 0
    """How many records `data.train` had before any cut or limit; 0 for an open corpus."""

    @cached_property
    def label_counts(self) -> dict[str, Counter[str]]:
        if self.task.is_regression:
            return {name: Counter({numbers.VALUE: x.targets}) for name, x in self.splits.items()}
        return {name: split.label_counts for name, split in self.splits.items()}

    @cached_property
    def labels(self) -> list[str]:
        """The probe's outputs. Dev and test have no say in them."""
        return sorted((self.real or self).label_counts[self._trained_on])

    @cached_property
    def all_labels(self) -> list[str]:
        """The probe's labels, then those that only dev or test has."""
        present = {label for counts in self.label_counts.values() for label in counts}
        return self.labels + sorted(present - set(self.labels))

    @cached_property
    def scored_labels(self) -> list[str]:
        return [x for x in self.all_labels if self.task.is_regression or self.task.scores(x)]

    @cached_property
    def texts(self) -> int:
        """0 if the targets are spans, 1 if they are whole texts, and 2 if they are pairs."""
        return next((len(example.texts) for example in self._examples() if example.targets), 0)

    @cached_property
    def is_grouped(self) -> bool:
        """Whether some units are groups, and not sentences."""
        return any(example.group is not None for example in self._examples())

    @property
    def codes_by_unit(self) -> bool:
        """Whether MDL's blocks hold whole units. Published corpora keep the papers' sentences."""
        return self.origin.name == "files"

    @property
    def code_size(self) -> int:
        """How many training units or sentences MDL's cuts count."""
        train = self.splits["train"]
        return train.units if self.codes_by_unit else train.sentences_with_targets

    @cached_property
    def spans(self) -> int:
        first = next(example for example in self._examples() if example.targets)
        return self.task.spans or len(first.targets[0].spans)

    @cached_property
    def multi_label(self) -> bool:
        """Whether a target may have no label or several. Dev and test have no say in it."""
        if self.real:
            return self.real.multi_label
        train = self.splits[self._trained_on].examples
        found = any(len(t.labels) != 1 for example in train for t in example.targets)
        return found if self.task.multi_label is None else self.task.multi_label

    @cached_property
    def fingerprint(self) -> str:
        """Names runs by the data's content, and by its units."""
        records = (x for name, split in self.splits.items() for x in _content(name, split))
        return fingerprints.of_values(chain(records, self.folds))

    @cached_property
    def transfer_fingerprints(self) -> list[str]:
        """The content of each of `transfer`, whatever its name."""
        return [fingerprints.of_values(_content("transfer", x)) for x in self.transfer.values()]

    @property
    def _trained_on(self) -> str:
        """Folds train on every record in turn."""
        return "test" if self.folds else "train"

    def overlap(self, name: str, other: str = "train") -> int:
        """How many sentences of one split also stand in the other."""
        seen = {example.letters for example in self.splits[other].examples}
        split = self.splits[name]
        pairs = zip(split.examples, split.sentence_of, strict=True)
        return len({sentence for example, sentence in pairs if example.letters in seen})

    def check(self, notes: Notes, allow_unseen_labels: bool = False) -> None:
        """Refuse what cannot be trained or scored, and note what would surprise."""
        for name, split in self.splits.items():
            if not split.targets:
                source = f" ({split.examples[0].source})" if split.examples else ""
                raise ProbingError(
                    f"The {name} split{source} has no targets for task={self.task.name}. "
                    "Check that the file has that annotation, and that data.limit is not too small."
                )
        if not self.task.is_tree:
            self.check_like_train(list(self._examples()))
        if self.task.is_regression:
            for name, split in self.splits.items():
                advice = "Check task.columns.label, or add rows with other values."
                numbers.refuse_constant(split.examples, f"the {name} split", advice)
        if self.task.has_classes:
            self._check_labels()
            if not allow_unseen_labels:
                source = self.splits["dev"].examples[0].source
                refuse_unseen(self.label_counts, source, "task.columns.label")
        if self.folds:
            check_folds(self.splits["test"], self.folds, self.task.is_regression, self.texts > 0)
        if self.multi_label and self.task.multi_label is None:
            notes.add(
                "multi_label", "some targets have no label or several: the task is multi-label."
            )
        for name in self.splits:
            if name != "train":
                if self.task.has_classes:
                    self._note_unseen_labels(name, notes)
                if not self.folds:
                    self._note_overlap(name, notes)
                    self._note_shared_groups(name, notes)
                classes = self.label_counts[name] if self.task.has_classes else Counter[str]()
                split = self.splits[name]
                note_scored_split(name, classes, split.targets, notes)
                note_few_units(name, split.examples, split.units, notes)

    def check_like_train(self, examples: Sequence[Example]) -> None:
        """Refuse targets of another kind than train's, which would be scored on another task."""
        self.check_targets(examples)
        first = next(example for example in self._examples() if example.targets)
        for example in examples:
            if example.targets and len(example.texts) != self.texts:
                role = "text2" if example.texts and first.texts else "word"
                lacking, other = sorted((example, first), key=lambda e: len(e.texts))
                raise lacking.error(
                    f"the target is {_KINDS[len(lacking.texts)]}, but that of {other.place} is "
                    f"{_KINDS[len(other.texts)]}. Give all files the same columns, or leave one "
                    f"out, as with task.columns.{role}=none."
                )

    def check_targets(self, examples: Iterable[Example] | None = None) -> None:
        """Refuse a target with more or fewer spans or labels than the task has."""
        for example in self._examples() if examples is None else examples:
            for target in example.targets:
                if len(target.spans) != self.spans:
                    raise example.error(
                        f"a target has {len(target.spans)} span(s), but task={self.task.name} has "
                        f"{self.spans} here. Give every target as many, or choose another task."
                    )
                if len(target.labels) != 1 and not self.multi_label:
                    is_given = self.task.multi_label is not None
                    whose = (
                        f"task={self.task.name} has" if is_given else "the training targets have"
                    )
                    raise example.error(
                        f"a target has {len(target.labels)} labels, but {whose} "
                        "one for each. Correct it, or set task.multi_label=true."
                    )

    def _examples(self) -> Iterator[Example]:
        return (example for split in self.splits.values() for example in split.examples)

    def _check_labels(self) -> None:
        source = self.splits["train"].examples[0].source
        if len(self.all_labels) > limits.LABELS:
            raise ProbingError(
                f"{source}: there are {len(self.all_labels):,} different labels, over the limit of "
                f"{limits.LABELS:,}. Check that the label column is the right one."
            )
        if len(self.labels) < (1 if self.multi_label else 2):
            raise ProbingError(
                f"{source}: the training targets have only the labels {self.labels}, so a probe "
                "has nothing to tell apart. Add targets with other labels."
            )
        if not set(self.labels) & set(self.scored_labels):
            raise ProbingError(
                f"{source}: none of the labels {quoted(self.labels)} counts in the F1 of "
                f"task={self.task.name} (task.scored_labels is '{self.task.scored_labels}'). "
                "To score them all, set 'task.scored_labels=.*'."
            )

    def _note_unseen_labels(self, name: str, notes: Notes) -> None:
        counts = self.label_counts[name]
        unseen = {label: counts[label] for label in self.all_labels[len(self.labels) :]}
        notes.add(
            "unseen_labels",
            f"{sum(unseen.values()):,} {name} labels never occur in train, and are scored as "
            f"misses: {quoted([label for label, count in unseen.items() if count], 200)}.",
            sum(unseen.values()),
        )

    def _note_overlap(self, name: str, notes: Notes) -> None:
        repeated, total = self.overlap(name), self.splits[name].sentences
        occur = "groups have a text that is" if self.splits[name].groups else "sentences also occur"
        notes.add("overlap", f"{repeated:,} of {total:,} {name} {occur} in train.", repeated)
        if name == "test":
            repeated = self.overlap("test", "dev")
            notes.add("overlap", f"{repeated:,} test {occur} in dev.", repeated)

    def _note_shared_groups(self, name: str, notes: Notes) -> None:
        groups = self.splits[name].groups
        for other in ("train", "dev") if name == "test" else ("train",):
            shared = sorted(groups & self.splits[other].groups)
            notes.add(
                "shared_groups",
                f"{len(shared):,} of {len(groups):,} {name} groups also occur in {other}: "
                f"{quoted(shared)}. Unless each file numbers its own, that can distort the score.",
                len(shared),
            )


def as_whole_texts(examples: Iterable[Example]) -> list[Example]:
    """Beside whole texts, a lone span over all the words is one too, as jiant writes it."""

    def whole(example: Example) -> Example:
        if example.texts or [t.spans for t in example.targets] != [((0, len(example.words)),)]:
            return example
        target = replace(example.targets[0], whole_text=True)
        return replace(example, targets=(target,), texts=(" ".join(example.words),))

    return list(map(whole, examples))


def _content(name: str, split: Split) -> Iterator[list[object]]:
    """Typed texts, groups and units enter only where they add something."""
    for example, sentence in zip(split.examples, split.sentence_of, strict=True):
        targets = [(target.spans, sorted(target.labels)) for target in example.targets]
        is_grouped = example.group is not None
        typed = [example.texts, is_grouped] if is_grouped or example.has_own_spelling else []
        yield [name, sentence, example.words, targets, *typed]
    if split.unit_of != split.sentence_of:
        yield [name, split.unit_of]
