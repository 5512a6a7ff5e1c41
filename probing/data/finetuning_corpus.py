"""Load the corpus that a model is fine-tuned and scored on: classes, questions or trees."""

from pathlib import Path
from typing import Protocol

from probing.data import cuts, labels, loader
from probing.data.corpora import ewt, parts
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example
from probing.data.loader import RawCorpus, Request
from probing.data.options import DownstreamData
from probing.data.reading import Reading
from probing.data.sample.downstream import sample_pairs, sample_questions
from probing.data.sample.examples import sample_splits
from probing.data.splits import ExamplesBySplit
from probing.data.task import Columns, Task, TextColumns
from probing.data.units import note_few_units
from probing.errors import ProbingError
from probing.terminal import Notes

_MNLI_PART = "mnli_taxinli"
_SQUAD_PART = "squad_v1.1_part"


class CorpusAndSeed(Protocol):
    """The corpus that a model was fine-tuned on, and the seed with which it was cut."""

    @property
    def corpus(self) -> str: ...

    @property
    def seed(self) -> int: ...


class History(Protocol):
    """What the loader needs from the lineage of a fine-tuned model."""

    @property
    def downstream(self) -> str: ...

    @property
    def data(self) -> CorpusAndSeed: ...


def load_finetuning_corpus(
    task: str,
    data: DownstreamData,
    notes: Notes,
    columns: TextColumns | None = None,
    eval_only: bool = False,
    history: History | None = None,
) -> Corpus:
    """Return the checked splits of `mnli`, `squad` or `dep`. With `eval_only`, train is left out.

    `history` is that of a model which is only scored. Dev is then cut as it was when the model
    was tuned, so that the model is not scored on what it was trained on.
    """
    if data.files and "train" not in data.files and not eval_only:
        raise ProbingError("Give data.train too, or set eval_only=true to score a model.")
    reading = _reading_for(task, data.encoding, columns or TextColumns())
    seed = history.data.seed if history else data.seed
    trained_on = history.data.corpus if history else None

    def load_published() -> RawCorpus:
        may_score_all = eval_only and trained_on != _SQUAD_PART
        open_corpus = loader.open_or_sample(
            data.source, lambda: _load_open(task, reading, seed, may_score_all, notes), notes
        )
        return open_corpus or _load_sample(task, data.source)

    request = Request(
        reading,
        data,
        files=_with_mismatched_dev(data.files, notes) if task == "mnli" else data.files,
        load_published=load_published,
        cut=lambda train, _: _cut_dev(task, train, seed, data.units, notes),
        has_classes=task == "mnli",
        needs_train=not eval_only,
        counts_examples=True,
    )
    corpus = loader.load(request, notes)
    if eval_only:
        _note_if_trained_on(corpus.origin, trained_on, notes)
    _check(corpus, request, notes)
    return corpus


def _reading_for(task: str, encoding: str | None, columns: TextColumns) -> Reading:
    """Return what to read from the task's files."""
    if task == "squad":
        return Reading(Task(), encoding, "questions")
    # This one key also applies to a folder of trees, whose file names may give the splits.
    split_column = Columns(split="none" if columns.split == "none" else None)
    if task == "mnli":
        return Reading(Task(columns=split_column), encoding, "classes", classifier_columns=columns)
    return Reading(Task("dependencies", columns=split_column), encoding, whole_trees=True)


def _with_mismatched_dev(sources: dict[str, str], notes: Notes) -> dict[str, str]:
    """Add MNLI's mismatched dev file, if it lies beside the matched one."""
    if "dev" not in sources or "dev_mismatched" in sources:
        return sources
    matched = Path(sources["dev"]).expanduser()
    mismatched = matched.parent / matched.name.replace("_matched", "_mismatched")
    if mismatched == matched or not mismatched.is_file():
        return sources
    notes.add("found_mismatched", f"{mismatched.name} is scored too.")
    return sources | {"dev_mismatched": str(mismatched)}


def _cut_dev(
    task: str, train: list[Example], seed: int, rule: str, notes: Notes
) -> ExamplesBySplit:
    """Cut dev from the user's training examples, in whole units."""
    if task == "dep":
        return cuts.cut(train, ["dev"], seed, notes, rule=rule)
    if task == "mnli":
        return cuts.cut_texts(train, seed, notes, rule)
    return cuts.cut_questions(train, seed, notes, rule)


def _load_open(
    task: str, reading: Reading, seed: int, may_score_all: bool, notes: Notes
) -> RawCorpus:
    """Load the task's open corpus. `may_score_all` keeps SQuAD's dev set whole."""
    if task == "dep":
        return RawCorpus(Origin("ud_ewt", "UD English-EWT r2.16"), ewt.load_treebank(reading))
    if task == "mnli":
        title = "a part of MNLI (the 10,071 pairs of TaxiNLI), so not MNLI's own scores"
        examples = cuts.cut_texts(parts.taxinli(reading), seed, notes)
        return RawCorpus(Origin(_MNLI_PART, title, is_part=True), examples)
    if may_score_all:
        origin = Origin("squad_v1.1", "SQuAD v1.1, the whole dev set")
        return RawCorpus(origin, {"dev": parts.squad_dev()})
    title = "a part of SQuAD (its dev set, cut by article), so not SQuAD's own scores"
    examples = cuts.cut_questions(parts.squad_dev(), seed, notes)
    return RawCorpus(Origin(_SQUAD_PART, title, is_part=True), examples)


def _load_sample(task: str, source: str) -> RawCorpus:
    """Return the generated sample for a downstream task. `source` is `data.source`."""
    origin = Origin("sample", loader.sample_title(source))
    if task == "dep":
        return RawCorpus(origin, sample_splits(Task("dependencies")))
    return RawCorpus(origin, sample_pairs() if task == "mnli" else sample_questions())


def _note_if_trained_on(origin: Origin, trained_on: str | None, notes: Notes) -> None:
    """Caution where a model that is only scored may have been trained on the scored examples."""
    if origin.name == _MNLI_PART and trained_on != _MNLI_PART:
        risk = "dev holds pairs of MNLI's training set, and dev_mismatched none"
    elif origin.name == "files" and trained_on == _SQUAD_PART:
        risk = "this model was trained on most of SQuAD's dev set"
    else:
        return
    notes.add("maybe_trained_on", f"{risk}. A score on what a model was trained on is too high.")


def _check(corpus: Corpus, request: Request, notes: Notes) -> None:
    """Refuse labels that cannot be learned, and caution where a score would say little."""
    train = corpus.splits["train"].examples if "train" in corpus.splits else ()
    if train and request.has_classes and not request.data.allow_unseen_labels:
        labels.refuse_unseen(corpus.label_counts, train[0].source, "downstream.columns.label")
    train_wordings = set(map(_wording, train))
    for name in corpus.scored:
        split = corpus.splits[name]
        classes = split.label_counts if request.has_classes else None
        labels.note_scored_split(name, classes, split.targets, notes)
        repeated = sum(_wording(example) in train_wordings for example in split.examples)
        message = f"{repeated:,} of {len(split.examples):,} {name} examples also occur in train."
        notes.add("overlap", message, repeated)
        note_few_units(name, split.examples, split.units, notes)


def _wording(example: Example) -> tuple[str, ...]:
    """Return what the model reads of an example, without regard to letter case."""
    return tuple(map(str.casefold, example.texts or example.words))
