"""Choose where a task's data comes from, and load it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from probing.data import jiant_folder, labels, overlap, splits
from probing.data.corpora.download import Unreachable
from probing.data.corpora.open_tasks import OPEN_TASKS
from probing.data.corpus import Corpus, Origin, as_whole_texts
from probing.data.example import Example
from probing.data.files import read_examples, read_frame, require_targets
from probing.data.folds import Fold, cut_folds
from probing.data.options import DataOptions, check_encoding
from probing.data.reading import Reading
from probing.data.sample.examples import sample_splits
from probing.data.sorted_files import check_limit
from probing.data.spellings import merge_spellings
from probing.data.splits import Split
from probing.data.task import Task
from probing.data.transfer import transfer_split
from probing.errors import ProbingError, file_error
from probing.terminal import Notes

T = TypeVar("T")
Frames = Mapping[str, object]
"""Tables in memory, each under the key that stands for it in place of a path."""

_NO_FRAMES: Frames = MappingProxyType({})
_FOR_CUTTING = frozenset({"group", "document", "split"})


class _Loaded(NamedTuple):
    origin: Origin
    examples: Mapping[str, Sequence[Example]]
    rows: int = 0


def load_corpus(
    task: Task,
    data: DataOptions,
    notes: Notes,
    transfer: Sequence[str] = (),
    frames: Frames = _NO_FRAMES,
) -> Corpus:
    """Read, cut and check a task's data, and the other data that its probe is to be scored on."""
    if data.folds and task.is_tree:
        raise ProbingError(f"task={task.name} has no cross-validation. Leave data.folds out.")
    reading = Reading(task, data.encoding)
    loaded = _load(data, reading, notes, frames)
    reading.report(notes)
    whole = _splits_of(loaded, data, notes)
    origin, kept = _reduced(loaded.origin, whole, data)
    reading.note_read(_summary(Corpus(task, origin, kept), data.folds), notes)
    if data.limit:
        _check_limit(Corpus(task, origin, whole), kept, data.limit, notes)
    folds: Sequence[Fold] = ()
    if data.folds:
        kept, folds = cut_folds(
            kept["train"], data.folds, data.seed, task.is_regression, notes, data.units
        )
    corpus = Corpus(task, origin, kept, folds=folds, rows=loaded.rows)
    corpus.check(notes, data.allow_unseen_labels)
    others = {name: _transfer(name, corpus, data, reading, notes, frames) for name in transfer}
    return replace(corpus, transfer=others) if others else corpus


def read_rows(
    task: Task, source: str, encoding: str | None, notes: Notes, frames: Frames = _NO_FRAMES
) -> list[Example]:
    """Every record of a file or a frame, in its order. A table's rows need no labels."""
    check_encoding(encoding)
    reading = Reading(task, encoding, optional=_FOR_CUTTING | {"label"})
    examples = _read(source, reading, frames)
    reading.report(notes)
    if not examples:
        raise file_error(source, None, "it has no rows. Give one that holds texts.")
    reading.note_read(f"{len(examples):,} records", notes)
    return examples


def _read(source: str, reading: Reading, frames: Frames) -> list[Example]:
    if source in frames:
        return read_frame(source, frames[source], reading)
    return read_examples(Path(source).expanduser(), reading)


def _labelled(source: str, examples: list[Example], task: Task) -> list[Example]:
    """Without the table rows that were skipped, which have kept their place in the count."""
    require_targets(source, examples, task)
    return [example for example in examples if example.targets or not example.texts]


def _transfer(
    name: str, corpus: Corpus, data: DataOptions, first: Reading, notes: Notes, frames: Frames
) -> Split:
    if not name:
        raise ProbingError("transfer.data holds an empty name. Give a path, or leave the key out.")
    reading = Reading(
        first.task, first.encoding, choices=dict(first.choices), optional=_FOR_CUTTING
    )
    examples = _read(name, reading, frames)
    reading.report(notes)
    examples = _labelled(name, examples, first.task)
    if first.task.has_classes:
        examples = merge_spellings(
            {name: examples}, data.merge_labels, notes, reading.has_tag_set, corpus.labels
        )[name]
    split = transfer_split(name, examples, corpus, data, notes)
    reading.note_read(f"{_counted([split], corpus.texts)} for transfer from {name}", notes)
    return split


def _splits_of(loaded: _Loaded, data: DataOptions, notes: Notes) -> dict[str, Split]:
    """The splits that the run uses."""
    examples = {x: loaded.examples[x] for x in ("train", "dev", "test") if x in loaded.examples}
    if data.folds and len(examples) > 1:
        message = f"data.folds cuts the train split of {loaded.origin.title}; its other splits "
        notes.add("folds_of_train", message + "are not used.")
        examples = {"train": examples["train"]}
    if any(len(example.texts) == 1 for of_split in examples.values() for example in of_split):
        examples = {name: as_whole_texts(of_split) for name, of_split in examples.items()}
    return {name: Split.of(of_split, data.units) for name, of_split in examples.items()}


def _reduced(
    origin: Origin, whole: dict[str, Split], data: DataOptions
) -> tuple[Origin, dict[str, Split]]:
    """What `data.limit` or `data.subsample` leaves."""
    size = data.limit or data.subsample
    # The paper used all of a corpus, in its own splits, so anything else is not comparable.
    other = replace(origin, used_by_paper=None if origin.used_by_paper is None else False)
    if not size or all(split.sentences <= size for split in whole.values()):
        return other if data.folds else origin, whole
    kept = {
        name: split.only(splits.kept_units(data, split.sentences, name))
        for name, split in whole.items()
    }
    units = "groups" if whole["train"].groups else "sentences"
    return replace(other, title=splits.part_title(data, units, origin.title)), kept


def _check_limit(whole: Corpus, kept: Mapping[str, Split], limit: int, notes: Notes) -> None:
    """Refuse a limit that distorts the user's files. Other corpora keep their first sentences."""
    task = whole.task
    if whole.origin.name == "files" and not task.is_tree:
        for name, split in whole.splits.items():
            title = f"the {name} split"
            check_limit(split.examples, kept[name].examples, limit, title, task.is_regression)
    elif task.has_classes:
        kept_counts = {name: split.label_counts for name, split in kept.items()}
        labels.note_dropped(whole.label_counts, kept_counts, limit, notes)


def _summary(corpus: Corpus, folds: int | None) -> str:
    parts = list(corpus.splits.values())
    what = f"targets and {len(corpus.all_labels):,} labels"
    if not corpus.task.has_classes:
        what = "words" if corpus.task.is_tree else "numbers as targets"
    where = f"for {folds} folds" if folds else f"in {', '.join(corpus.splits)}"
    return f"{_counted(parts, corpus.texts)} with {sum(x.targets for x in parts):,} {what} {where}"


def _counted(parts: Sequence[Split], texts: int) -> str:
    counted = f"{sum(split.texts for split in parts):,} {'pairs of ' * (texts == 2)}texts"
    groups = sum(split.sentences for split in parts if split.groups)
    return f"{counted} in {groups:,} groups" if groups else counted


def _load(data: DataOptions, reading: Reading, notes: Notes, frames: Frames) -> _Loaded:
    task = reading.task
    if data.jiant_dir:
        root = Path(data.jiant_dir).expanduser()
        origin, paths = jiant_folder.find_files(root, task.name, data.jiant_corpus, notes)
        examples = {name: read_examples(path, reading) for name, path in paths.items()}
        require_targets(paths["train"], examples["train"], task)
        if data.merge_labels and task.has_classes:
            examples = merge_spellings(examples, True, notes)
        return _Loaded(origin, examples, len(examples["train"]))
    if data.train:
        _note_unused_paradigm(task, "your own file", notes)
        return _own_files(data, reading, notes, frames)
    if task.name == "custom":
        raise ProbingError("task=custom probes your own labels: give them with data.train=FILE.")
    if task.is_regression:
        raise ProbingError(
            f"the labels of task={task.name} are classes. For task.objective=regression, "
            "give your own numbers with task=custom and data.train=FILE."
        )
    wanted = OPEN_TASKS[task.name]
    if (loaded := open_or_sample(data.source, lambda: wanted.load(reading), notes)) is not None:
        if task.paradigm in (None, "all"):
            return _Loaded(wanted.origin, loaded)
        return _Loaded(replace(wanted.origin, title=f"BLiMP, {task.paradigm}"), loaded)
    _note_unused_paradigm(task, "the generated sample", notes)
    return _Loaded(Origin("sample", sample_title(data.source), False), sample_splits(task))


def _note_unused_paradigm(task: Task, data: str, notes: Notes) -> None:
    message = f"task.paradigm={task.paradigm} chooses from BLiMP, and does not apply to {data}."
    notes.add("unused_paradigm", message, task.paradigm not in (None, "all"))


def open_or_sample(source: str, load: Callable[[], T], notes: Notes) -> T | None:
    """The open corpus, or None if the sample is to be used."""
    try:
        return None if source == "sample" else load()
    except Unreachable as error:
        if source == "open":
            raise ProbingError(f"{error} Or try the generated sample: data=sample.") from error
        notes.add(
            "fell_back_to_sample",
            f"USING THE GENERATED SAMPLE, whose scores say nothing about real text. {error}",
        )
        return None


def sample_title(source: str) -> str:
    """What to call the sample, given `data.source`."""
    why = "" if source == "sample" else ", because the open corpus could not be downloaded"
    return f"the generated sample{why}"


def _own_files(data: DataOptions, reading: Reading, notes: Notes, frames: Frames) -> _Loaded:
    given = {"train": data.train, "dev": data.dev, "test": data.test}
    sources, task = {name: source for name, source in given.items() if source}, reading.task
    examples = {name: _read(source, reading, frames) for name, source in sources.items()}
    reading.report(notes)
    rows, train = len(examples["train"]), sources["train"]
    examples = {name: _labelled(sources[name], x, task) for name, x in examples.items()}
    if task.has_classes:
        examples = merge_spellings(examples, data.merge_labels, notes, reading.has_tag_set)
    examples = splits.by_column(examples, notes)
    if not data.folds:
        examples = overlap.without_overlap(examples, sources, data.units, notes)
    if "dev" not in examples and not data.folds:
        held_out = [name for name in ("dev", "test") if name not in examples]
        examples |= splits.cut(
            examples["train"], held_out, data.seed, notes, task.is_regression, data.units
        )
    elif "test" not in examples and not data.folds:
        notes.add(
            "no_test", "there is no data.test, so only dev is scored, which also chose the probe."
        )
    title = f"your table ({train})" if train in frames else f"your files ({Path(train).name})"
    return _Loaded(Origin("files", title, None), examples, rows)
