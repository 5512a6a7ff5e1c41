"""What a model's behaviour is measured on, labelled or not. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from probing import fingerprints
from probing.analyses.downstream.corpus import Loader
from probing.analyses.downstream.options import DownstreamData, DownstreamOptions
from probing.data import files, labels, sorted_files, splits, texts
from probing.data.example import Example, Target
from probing.data.formats import squad
from probing.data.formats.squad import Question
from probing.data.options import SourceOptions
from probing.data.reading import Reading
from probing.data.sources import Frames, open_or_sample, read_rows
from probing.data.tables import rows
from probing.data.tables.columns import Schema
from probing.data.tables.examples import examples_of
from probing.data.task import Columns, Task
from probing.data.text_file import TextFile
from probing.data.typed_words import text_of
from probing.data.units import FEW_UNITS, find_units, renumbered
from probing.errors import Inapplicable, ProbingError, file_error
from probing.models.heads.options import Head
from probing.models.lineage import Lineage
from probing.terminal import Notes

_PLAIN_SUFFIXES = ("", ".txt", ".text", ".md", ".raw")
_ASKED = Columns(text="question", text2="context", label="none")
_QUESTIONS = Schema.of_probe(Task(columns=_ASKED), frozenset({"label"}))
_DOWNSTREAM = {"answer": "squad", "parser": "dep"}


@dataclass(frozen=True)
class Material:
    """Examples or, for a question answerer, questions."""

    name: str
    description: str
    items: Sequence[Any]
    groups: Sequence[int]
    """The independent unit of each item, which is resampled whole."""
    is_chosen: bool = False
    """Whether the user gave it for this head, so that labels which do not fit are a mistake."""

    @classmethod
    def of(cls, name: str, description: str, items: Sequence[Any], is_chosen: bool = False) -> Self:
        return cls(name, description, items, find_units(items).unit_of, is_chosen)

    @classmethod
    def of_split(
        cls, name: str, description: str, split: splits.Split, head: Head, is_chosen: bool = False
    ) -> Self:
        """Take a corpus's split, with the units that it was cut by."""
        pairs = zip(split.examples, split.unit_of, strict=True)
        groups = renumbered(unit for example, unit in pairs if _is_usable(example))
        return cls(name, description, suited(split.examples, head), groups, is_chosen)

    @cached_property
    def fingerprint(self) -> str:
        pairs = zip(self.groups, self.items, strict=True)
        return fingerprints.of_values([group, *_content(item)] for group, item in pairs)

    def part(self, data: SourceOptions, is_regression: bool = False) -> Self:
        """Return what `data.limit` or `data.subsample` leaves, in the units of `data.units`."""
        groups = self.groups if data.units == "auto" else find_units(self.items, data.units).unit_of
        text_of_item = self._text_numbers()
        total = max(text_of_item) + 1
        kept_texts = splits.kept_units(data, total, "test")
        if len(kept_texts) == total:
            return replace(self, groups=groups)
        kept = [number for number, text in enumerate(text_of_item) if text in kept_texts]
        items = [self.items[number] for number in kept]
        if self.name == "files" and isinstance(items[0], Example):
            sorted_files.check_limit(self.items, items, data.limit, self.description, is_regression)
        count = f"{len(kept_texts):,}"
        how = f"{count} random" if data.subsample else f"the first {count}"
        noun = "texts" if total == len(self.items) else "groups of texts"
        return replace(
            self,
            description=f"{how} {noun} of {self.description}",
            items=items,
            groups=renumbered(groups[number] for number in kept),
        )

    def _text_numbers(self) -> Sequence[int]:
        """Number what a limit counts: texts, named groups of them, or questions' paragraphs."""
        if isinstance(self.items[0], Question):
            return renumbered(question.context for question in self.items)
        return splits.Split.of(self.items).sentence_of


def read_material(
    source: str,
    head: Head,
    task: Task,
    encoding: str | None,
    notes: Notes,
    frames: Frames,
    split: str = "test",
    merge_labels: bool | None = None,
) -> Material:
    """A table in memory, a file of any format that the other commands read, or plain text."""
    path, name = Path(source).expanduser(), Path(source).name
    if source not in frames and not path.exists():
        raise file_error(source, None, "there is no such file. Check the path.")
    items: list[Any]
    if source in frames or path.is_dir():
        items = read_rows(task, source, encoding, notes, frames)
    else:
        items = _read_file(path, head, task, encoding, notes)
    if any(getattr(item, "split", None) for item in items):
        items = splits.rows_to_test(source, items, notes, split)
    items = suited(items, head)
    if head.outputs is not None:
        task = replace(task, objective="regression") if head.is_regression else task
        items = labels.labelled_examples(items, head.outputs, task, merge_labels, notes) or items
    return Material.of("files", f"your data ({name})", items, is_chosen=True)


def note_few_texts(groups: Sequence[int], subject: str, notes: Notes) -> None:
    """`subject` starts the sentence."""
    count = len(set(groups))
    message = f"{subject} only {count} independent texts, too few to say much."
    notes.add("few_targets", message, int(count < FEW_UNITS))


def usual_material(head: Head, history: Lineage | None, source: str, notes: Notes) -> Material:
    """What the model was held out from, where that is known and open; otherwise Wikipedia."""
    task = _DOWNSTREAM.get(head.name)
    if history and history.downstream == "mnli" and history.data.corpus != "files":
        task = "mnli"
    if task is None:
        found = open_or_sample(source, lambda: named_material("wikipedia", head, notes), notes)
        return found or named_material("sample", head, notes)
    options, about = DownstreamOptions(task), asdict(history) if history else None
    corpus = Loader(options, DownstreamData(source), notes, True, about).load()
    items = corpus.splits["dev"]
    items = list(examples_of(items, Reading(Task()))) if task == "mnli" else items
    return Material.of(corpus.source.name, f"{corpus.source.description}, dev", items)


def named_material(
    name: str,
    head: Head,
    notes: Notes,
    encoding: str | None = None,
    plain: bool = False,
    columns: Columns | None = None,
) -> Material:
    """Read a text of `probing.similarity`, which has no labels."""
    loaded = texts.load_texts(name, plain, encoding, notes, columns)
    examples = []
    for text, document in zip(loaded.texts, loaded.documents, strict=True):
        words = sum(text, ())
        target = Target.of_text(len(words), ())
        typed = tuple(map(text_of, text))
        examples.append(Example(words, (target,), document=document, texts=typed))
    if loaded.name == "files" and head.name != "answer":
        pairs = sum(len(text) == 2 for text in loaded.texts)
        notes.add("pairs", f"{pairs:,} rows are read as pairs of texts.", pairs)
    return Material.of(loaded.name, loaded.description, suited(examples, head))


def suited(items: Sequence[Any], head: Head) -> list[Any]:
    """Questions for a question answerer, and examples for any other head."""
    convert: Callable[[Any], Any] = _as_question if head.name == "answer" else _as_example
    return [convert(item) for item in items if _is_usable(item)]


def _is_usable(item: Any) -> bool:
    """A table's skipped rows stay in a corpus, as whole texts without a target."""
    return not getattr(item, "texts", ()) or bool(item.targets)


def typed_texts(example: Example) -> tuple[str, ...]:
    """As a model's user would give them."""
    return example.texts or (" ".join(example.words),)


def _read_file(path: Path, head: Head, task: Task, encoding: str | None, notes: Notes) -> list[Any]:
    file, reading = TextFile(path, encoding), Reading(task, encoding, optional=frozenset({"label"}))
    if not rows.is_binary(file) and squad.recognise(file):
        questions = [squad.composed(question, reading) for question in squad.read(file)]
        reading.report(notes)
        if not questions:
            raise file_error(path, None, "it holds no questions. Check the file.")
        return questions
    is_described = task.format != "auto" or task.columns != task.columns.for_another_table()
    is_text_file = Path(path.name.lower().removesuffix(".gz")).suffix in _PLAIN_SUFFIXES
    if is_text_file and not is_described and texts.is_plain(file):
        return list(named_material(str(path.absolute()), head, notes, encoding).items)
    if head.name == "answer" and not is_described and rows.recognise(file, _QUESTIONS, reading):
        task = replace(task, columns=_ASKED)
        reading = replace(reading, task=task)
    try:
        tasks = files.recognise(file, reading).tasks
    except ProbingError as error:
        raise ProbingError(f"{error} For a text on each line, give it as text=.") from error
    if task.name == "custom" and "custom" not in tasks:
        wanted = ["dependencies"] * (head.name == "parser") + ["pos", *tasks]
        task = replace(task, name=next(name for name in wanted if name in tasks))
    if task.name == "pos" and task.column == "auto" and head.tags_upos:
        task = replace(task, column="upos")
    return read_rows(task, str(path), encoding, notes)


def _as_question(item: Any) -> Question:
    if isinstance(item, Question):
        return item
    if len(item.texts) != 2:
        raise Inapplicable(
            "This model answers questions. Give it SQuAD JSON, or pairs of a question and its "
            "paragraph; or set behaviour.head=embedding."
        )
    return Question(item.place, item.texts[0], item.texts[1], ((0, ""),))  # No answer is known.


def _as_example(item: Any) -> Example:
    if isinstance(item, Example):
        return item
    words = (*item.text.split(), *item.context.split())
    return Example(words, (Target.of_text(len(words), ()),), texts=(item.text, item.context))


def _content(item: Any) -> list[object]:
    if isinstance(item, Question):
        return [item.text, item.context, item.answers]
    return [item.words, item.texts, [(x.spans, x.labels) for x in item.targets]]
