"""What a model's behaviour is measured on, labelled or not. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from probing import fingerprints
from probing.analyses.behaviour.options import Head
from probing.analyses.downstream.corpus import Loader
from probing.analyses.downstream.options import DownstreamData, DownstreamOptions
from probing.data import files, splits, texts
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
from probing.encoder.lineage import Lineage
from probing.errors import Inapplicable, ProbingError, file_error, quoted
from probing.terminal import Notes

_PLAIN_SUFFIXES = ("", ".txt", ".text", ".md", ".raw")
_ASKED = Columns(text="question", text2="context", label="none")
_QUESTIONS = Schema.of_probe(Task(columns=_ASKED), frozenset({"label"}))
_FEW_GROUPS = 30
_DOWNSTREAM = {"answer": "squad", "parser": "dep"}


@dataclass(frozen=True)
class Material:
    """Examples or, for a question answerer, questions."""

    name: str
    description: str
    items: Sequence[Any]
    groups: Sequence[int]
    """Of each item. A group is resampled whole."""
    is_chosen: bool = False
    """Whether the user gave it for this head, so that labels which do not fit are a mistake."""

    @classmethod
    def of(cls, name: str, description: str, items: Sequence[Any], is_chosen: bool = False) -> Self:
        if isinstance(items[0], Question):
            number: dict[str, int] = {}
            groups: Sequence[int] = [number.setdefault(x.context, len(number)) for x in items]
        else:
            groups = splits.Split.of(items).sentence_of
        return cls(name, description, items, groups, is_chosen)

    @cached_property
    def fingerprint(self) -> str:
        pairs = zip(self.groups, self.items, strict=True)
        return fingerprints.of_values([group, *_content(item)] for group, item in pairs)

    def part(self, data: SourceOptions) -> Self:
        """What `data.limit` or `data.subsample` leaves."""
        kept = splits.kept_units(data, total := max(self.groups) + 1, "test")
        if len(kept) == total:
            return self
        how = f"{len(kept):,} random" if data.subsample else f"the first {len(kept):,}"
        unit = "texts" if total == len(self.items) else "groups of texts"
        own = [n for n, group in enumerate(self.groups) if group in kept]
        return replace(
            self,
            description=f"{how} {unit} of {self.description}",
            items=[self.items[n] for n in own],
            groups=[self.groups[n] for n in own],
        )


def read_material(
    source: str,
    head: Head,
    task: Task,
    encoding: str | None,
    notes: Notes,
    frames: Frames,
    split: str = "test",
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
    return Material.of("files", f"your data ({name})", suited(items, head), is_chosen=True)


def note_few_texts(groups: Sequence[int], subject: str, notes: Notes) -> None:
    """`subject` starts the sentence."""
    count = len(set(groups))
    message = f"{subject} only {count} independent texts, too few to say much."
    notes.add("few_targets", message, int(count < _FEW_GROUPS))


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


def named_material(name: str, head: Head, notes: Notes, encoding: str | None = None) -> Material:
    """A text of `probing.similarity`, which has no labels."""
    found = texts.load_texts(name, name not in texts.NAMES, encoding, notes)
    examples = [
        Example(words := sum(text, ()), (Target.of_text(len(words), ()),), texts=typed)
        for text in found.texts
        if (typed := tuple(map(" ".join, text)))
    ]
    seconds = [example.texts[1] for example in examples if len(example.texts) == 2]
    if found.name == "files" and seconds and head.name != "answer":
        if len(set(seconds)) <= len(seconds) / 2 and all(" " not in x for x in seconds):
            raise file_error(
                name,
                None,
                f"its lines end in a tab and one of a few words, such as {quoted(seconds[0])}. If "
                "those are labels, give it as data.test, with task.columns.text=1 and "
                "task.columns.label=2.",
            )
        notes.add("pairs", f"{len(seconds):,} lines hold a tab, and are read as pairs of texts.")
    return Material.of(found.name, found.description, suited(examples, head))


def suited(items: Sequence[Any], head: Head) -> list[Any]:
    """Questions for a question answerer, and examples for any other head."""
    convert: Callable[[Any], Any] = _as_question if head.name == "answer" else _as_example
    return [convert(item) for item in items if not getattr(item, "texts", ()) or item.targets]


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
    is_described = task.format != "auto" or task.columns != Columns()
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
