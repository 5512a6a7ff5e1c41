"""The text on which two models are compared: a name, a text file, or any corpus file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from probing import fingerprints
from probing.data import files, splits
from probing.data.corpora import ewt, parts, wikitext
from probing.data.formats import squad, tags
from probing.data.reading import Reading
from probing.data.sample.examples import sample_splits
from probing.data.tables import rows
from probing.data.tables.columns import Schema
from probing.data.tables.examples import read_texts
from probing.data.task import Task, TextColumns
from probing.data.text_file import TextFile
from probing.errors import ProbingError, file_error
from probing.terminal import Notes

Text = tuple[tuple[str, ...], ...]
"""The words of one text, or of each text of a pair."""

# The last three are held out by probing.finetune, so no model made there was trained on them.
NAMES = {
    "sample": "the generated sample",
    "wikipedia": "Wikipedia sentences (WikiText-2, validation)",
    "ewt": "UD English-EWT r2.16, dev",
    "mnli": "MNLI pairs (the held-out part of TaxiNLI)",
    "squad": "SQuAD questions with their paragraphs (held-out articles of the dev set)",
}


@dataclass(frozen=True)
class Texts:
    """Distinct texts, and where they came from."""

    name: str
    description: str
    texts: list[Text]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprints.of_values(self.texts)


def load_texts(given: str, plain: bool, encoding: str | None, notes: Notes) -> Texts:
    """A name wins over a file of that name, which can be given as ./name."""
    reading, path = Reading(Task("pos"), encoding, words_only=True), Path(given).expanduser()
    if given in NAMES:
        name, description, found = given, NAMES[given], list(_named(given, reading))
    elif given and path.exists():
        paths = files.files_in(path, reading) if path.is_dir() else [path]
        found = [t for p in paths for t in _of_file(TextFile(p, encoding), plain, reading)]
        found = [tuple(tuple(map(reading.composed, words)) for words in t) for t in found]
        name, description = "files", f"your text ({path.resolve().name})"
    else:
        raise ProbingError(f"text={given} is neither a file nor one of: {', '.join(NAMES)}.")
    reading.report(notes)
    written = [text for text in found if all(text)]
    notes.add("empty_texts", f"{(n := len(found) - len(written)):,} empty texts are left out.", n)
    # A copy would match its original in both models, which inflates every score.
    distinct = list(dict.fromkeys(written))
    repeats = len(written) - len(distinct)
    notes.add("repeated_texts", f"{repeats:,} repeats of a text are left out.", repeats)
    if not distinct:
        raise file_error(path, None, "it holds no text. Write a sentence on each line.")
    reading.note_read(f"{len(distinct):,} texts", notes)
    return Texts(name, description, distinct)


def is_plain(file: TextFile) -> bool:
    """Whether it is in none of the formats that the other commands read."""
    return _corpus_texts(file, Reading(Task("pos"), file.encoding, words_only=True)) is None


def _named(name: str, reading: Reading) -> Iterable[Text]:
    unsaid = Notes(silent=True)  # How the rest is cut says nothing about this text.
    match name:
        case "sample":
            return ((example.words,) for example in sample_splits(reading.task)["train"])
        case "wikipedia":
            return ((words,) for words in wikitext.sentences(reading))
        case "ewt":
            return ((words,) for words in ewt.dev_sentences())
        case "mnli":
            cut = splits.cut_texts(parts.taxinli(Reading(reading.task)), 0, unsaid)
            return (_split(*item.texts) for item in cut["dev"] + cut["dev_mismatched"])
    questions = splits.cut_questions(parts.squad_dev(), 0, unsaid)["dev"]
    return (_split(question.text, question.context) for question in questions)


def _split(*texts: str) -> Text:
    return tuple(tuple(text.split()) for text in texts)


def _of_file(file: TextFile, plain: bool, reading: Reading) -> list[Text]:
    files.note_encoding(file, reading)
    corpus = None if plain else _corpus_texts(file, reading)
    if corpus is None:
        return list(_lines(file))
    name, texts = corpus
    reading.count("text_format", f"{{n}} file(s) are read as {name}.")
    try:
        return list(texts)
    except ProbingError as error:
        advice = f"(It was taken for {name}. If it is plain text, set plain_text=true.)"
        raise ProbingError(f"{error} {advice}") from error


def _corpus_texts(file: TextFile, reading: Reading) -> tuple[str, Iterator[Text]] | None:
    def questions() -> Iterator[Text]:
        yield from (_split(question.text, question.context) for question in squad.read(file))

    def labelled() -> Iterator[Text]:
        yield from (_split(*row.texts) for row in read_texts(file, reading))

    def sentences(found: files.Format) -> Iterator[Text]:
        task = Task(next(name for name in ("custom", "pos", "relations") if name in found.tasks))
        own = Reading(task, file.encoding, words_only=True)
        yield from ((example.words,) for example in found.read(file, own))

    if not rows.is_binary(file) and squad.recognise(file):
        return "SQuAD JSON", questions()
    try:
        found = files.recognise(file, reading)
    except ProbingError:
        found = None
    if found is files.TAGS and not _ends_in_tags(file.head()):
        found = None
    if found is not files.TAGS and rows.recognise(
        file, Schema.of_classifier(TextColumns()), reading
    ):
        return "labelled texts", labelled()
    return (found.name, sentences(found)) if found else None


def _ends_in_tags(head: list[str]) -> bool:
    """Very short sentences look like a word and its tags too, but tags repeat."""
    ends = [line.split()[-1] for line in head if line.strip()]
    return tags.recognise_chunks(head) or len(set(ends)) <= len(ends) / 2


def _lines(file: TextFile) -> Iterator[Text]:
    for number, line in file.lines():
        text = tuple(filter(None, _split(*line.split("\t"))))
        if len(text) > 2:
            cause = f"the line has {len(text)} tab-separated parts."
            raise file.error(number, f"{cause} Give one text on each line, or a pair.")
        if text:
            yield text
