"""The text on which two models are compared: a name, a text file, a table or a corpus file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from probing import fingerprints
from probing.data import files, splits, text_tables
from probing.data.corpora import ewt, parts, wikitext
from probing.data.formats import squad, tags
from probing.data.reading import Reading
from probing.data.sample.examples import sample_splits
from probing.data.tables import rows
from probing.data.tables.columns import Schema
from probing.data.task import Columns, Task
from probing.data.text_file import TextFile
from probing.data.typed_words import TypedWords, text_of
from probing.data.units import copy_key, renumbered
from probing.errors import ProbingError, file_error, quoted
from probing.terminal import Notes

Text = tuple[tuple[str, ...], ...]
"""The words of one text, or of each text of a pair."""
_Entry = tuple[Text, str | None]
"""A text, and the document that its file puts it in."""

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
    documents: list[str | None]
    """For each text. The texts of one document are not independent."""

    @cached_property
    def fingerprint(self) -> str:
        entries = zip(self.texts, renumbered(self.documents), strict=True)
        return fingerprints.of_values([document, *map(text_of, text)] for text, document in entries)


def load_texts(
    given: str, plain: bool, encoding: str | None, notes: Notes, columns: Columns | None = None
) -> Texts:
    """Read the distinct texts of a named corpus, a file or a folder.

    A name wins over a file of that name, which can be given as ./name. With `plain`, each line is
    a text, whatever the file looks like. `columns` says where a table has its texts.
    """
    path = Path(given).expanduser()
    entries: list[_Entry]
    if given in NAMES:
        reading = Reading(Task("pos"), encoding, words_only=True)
        name, description = given, NAMES[given]
        entries = [(text, None) for text in _named(given, reading)]
    elif given and path.exists():
        reading = Reading(Task("pos", columns=columns or Columns()), encoding, words_only=True)
        paths = files.files_in(path, reading) if path.is_dir() else [path]
        entries = [
            (tuple(_composed(words, reading) for words in text), document and f"{file} {document}")
            for file in paths
            for text, document in _read_file(TextFile(file, encoding), plain, reading)
        ]
        name, description = "files", f"your text ({path.resolve().name})"
    else:
        raise ProbingError(f"text={given} is neither a file nor one of: {', '.join(NAMES)}.")
    reading.report(notes)
    written = [(text, document) for text, document in entries if text and all(text)]
    empty = len(entries) - len(written)
    notes.add("empty_texts", f"{empty:,} empty texts are left out.", empty)
    # A copy would match its original in both models, which inflates every score.
    distinct: dict[object, _Entry] = {}
    for text, document in written:
        key = tuple(copy_key(text_of(words)) for words in text) if name == "files" else text
        distinct.setdefault(key, (text, document))
    repeats = len(written) - len(distinct)
    notes.add("repeated_texts", f"{repeats:,} repeats of a text are left out.", repeats)
    if not distinct:
        raise file_error(path, None, "it holds no text. Write a sentence on each line.")
    reading.note_read(f"{len(distinct):,} texts", notes)
    texts, documents = zip(*distinct.values(), strict=True)
    return Texts(name, description, list(texts), list(documents))


def is_plain(file: TextFile) -> bool:
    """Tell whether the file is in none of the formats that the other commands read."""
    try:
        return _corpus_texts(file, Reading(Task("pos"), file.encoding, words_only=True)) is None
    except ProbingError:  # It is a table whose columns are unknown.
        return False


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
    return tuple(map(TypedWords.of, texts))


def _composed(words: tuple[str, ...], reading: Reading) -> tuple[str, ...]:
    if isinstance(words, TypedWords):
        return TypedWords.of(reading.composed(words.text))
    return tuple(map(reading.composed, words))


def _read_file(file: TextFile, plain: bool, reading: Reading) -> list[_Entry]:
    files.note_encoding(file, reading)
    corpus = None if plain else _corpus_texts(file, reading)
    if corpus is None:
        lines = list(_lines(file))
        if not plain:
            _refuse_labels_as_texts(file, lines)
        return [(line, None) for line in lines]
    name, texts = corpus
    reading.count("text_format", f"{{n}} file(s) are read as {name}.")
    try:
        return list(texts)
    except ProbingError as error:
        advice = f"(It was taken for {name}. If it is plain text, set plain_text=true.)"
        raise ProbingError(f"{error} {advice}") from error


def _corpus_texts(file: TextFile, reading: Reading) -> tuple[str, Iterator[_Entry]] | None:
    """Return the name of the file's format and its texts, or None if it is plain text."""
    columns = reading.task.columns
    is_binary = rows.is_binary(file)
    if not is_binary and not file.start().strip():
        return None
    if not is_binary and squad.recognise(file):
        return "SQuAD JSON", _questions(file)
    if not is_binary and text_tables.holds_json_strings(file):
        strings = text_tables.read_json_strings(file)
        return "JSON strings", ((_split(*texts), None) for texts in strings)
    try:
        corpus_format = files.recognise(file, reading)
    except ProbingError:
        corpus_format = None
    if corpus_format is files.TAGS and not _ends_in_tags(file.head()):
        corpus_format = None
    if corpus_format is files.TAGS:
        return corpus_format.name, _sentences(file, corpus_format, reading)

    is_table = (
        is_binary
        or rows.is_json(file)
        or text_tables.suffix_of(file) == ".csv"
        or columns.text is not None
        or (corpus_format is None and text_tables.has_header(file))
    )
    # A line of prose may hold the word "text", so in a file of any other kind that is no header.
    needs_label = not is_table and text_tables.suffix_of(file) != ".tsv"
    schema = text_tables.text_schema(columns, needs_label)
    if rows.recognise(file, schema, reading):
        table = text_tables.read_table(file, schema, reading)
        return "a table", ((_split(*texts), document) for texts, document in table)
    # Minimal pairs are the one kind of table that only a probe's reader knows.
    probe_schema = Schema.of_probe(reading.task)
    if corpus_format is files.TABLE and not rows.recognise(file, probe_schema, reading):
        corpus_format = None
    if corpus_format is not None:
        return corpus_format.name, _sentences(file, corpus_format, reading)
    if is_table:
        raise text_tables.unknown_columns_error(file, schema, reading)
    return None


def _questions(file: TextFile) -> Iterator[_Entry]:
    for question in squad.read(file):
        yield _split(question.text, question.context), question.article or None


def _sentences(file: TextFile, corpus_format: files.Format, reading: Reading) -> Iterator[_Entry]:
    name = next(name for name in ("custom", "pos", "relations") if name in corpus_format.tasks)
    task = Task(name, columns=reading.task.columns)
    for example in corpus_format.read(file, Reading(task, file.encoding, words_only=True)):
        yield (example.words,), example.document


def _ends_in_tags(head: list[str]) -> bool:
    """Very short sentences look like a word and its tags too, but tags repeat."""
    ends = [line.split()[-1] for line in head if line.strip()]
    return tags.recognise_chunks(head) or len(set(ends)) <= len(ends) / 2


def _refuse_labels_as_texts(file: TextFile, lines: list[Text]) -> None:
    """In a table without a header, the label would pass for one text of a pair."""
    pairs = [line for line in lines if len(line) == 2]
    for label_column, text_column in ((2, 1), (1, 2)):
        cells = [pair[label_column - 1] for pair in pairs]
        if cells and len(set(cells)) <= len(cells) / 2 and all(len(cell) == 1 for cell in cells):
            raise file.error(
                None,
                f"column {label_column} holds one of a few words, such as {quoted(cells[-1][0])}. "
                f"If those are labels, set task.columns.text={text_column} and "
                f"task.columns.label={label_column}. If the lines are pairs of texts, give the "
                "file as text= and set plain_text=true.",
            )


def _lines(file: TextFile) -> Iterator[Text]:
    for number, line in file.lines():
        text = tuple(filter(None, _split(*map(str.strip, line.split("\t")))))
        if len(text) > 2:
            cause = f"the line has {len(text)} tab-separated parts."
            raise file.error(number, f"{cause} Give one text on each line, or a pair.")
        if text:
            yield text
