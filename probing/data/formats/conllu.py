"""CoNLL-U, in any language."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import mode
from typing import NamedTuple

from probing.data import limits, trees
from probing.data.example import Example, Target
from probing.data.reading import Reading, first_rows
from probing.data.task import Task
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

_ROW = re.compile(r"\s*\d+([-.]\d+)?\s")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_COMMENT = re.compile(r"#\s*(newdoc|sent_id)[^=]*=?\s*(.*)")
_DECLARATION = re.compile(r"#\s*global\.columns\s*=(.*)")
COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_READ = ("ID", "FORM", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL")
_FEWEST_UNDECLARED = COLUMNS.index("DEPREL") + 1
_NAME_THEM = "Name them in order, as in 'task.conllu_columns=[ID,FORM,UPOS,HEAD,DEPREL]'."
_PUNCTUATION = {"upos": ("PUNCT",), "xpos": ("''", ",", ".", ":", "``", "-LRB-", "-RRB-")}
_BY_FORM = "punctuation by form"


class Word(NamedTuple):
    """The columns of a row that some task reads."""

    line: int
    form: str
    upos: str
    xpos: str
    feats: str
    head: str
    deprel: str


@dataclass(frozen=True)
class Sentence:
    """A block's words, and what its comments say."""

    words: list[Word]
    sent_id: str | None
    document: str | None

    @property
    def forms(self) -> tuple[str, ...]:
        return tuple(word.form for word in self.words)


@dataclass(frozen=True)
class Layout:
    """The columns that every row has. Unless they were declared, more may follow."""

    names: Sequence[str] = COLUMNS
    declared: bool = False


def recognise(head: list[str]) -> bool:
    """Whether the columns are declared, or most rows are numbered and eight or more wide."""
    rows = _rows(head)
    fitting = [row for row in rows if _ROW.match(row) and len(row.split()) >= _FEWEST_UNDECLARED]
    return any(map(_DECLARATION.match, head)) or len(fitting) > len(rows) / 2


def recognise_narrow(head: list[str]) -> bool:
    """Whether the rows could be CoNLL-U's with some columns left out."""
    rows = _rows(head)
    starts = [row.split("\t")[0] for row in rows[:2]]
    return starts == ["1", "2"] and all(_ROW.match(row) and row.count("\t") > 1 for row in rows)


def declared_columns(head: list[str], task: Task) -> list[str] | None:
    """By the user, or by the file's `# global.columns` comment."""
    comments = (found[1].split() for found in map(_DECLARATION.match, head) if found)
    names = task.conllu_columns or next(comments, None)
    return [name.upper().removesuffix("TAG") for name in names] if names else None


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Each sentence, with its tags or its arcs as targets."""
    task, layout = reading.task, _layout(file, reading)

    def words() -> Iterator[Word]:
        return (word for sentence in read_sentences(file, layout) for word in sentence.words)

    if task.name == "pos" and "pos column" not in reading.choices:
        reading.choices["pos column"] = _pos_column(words(), reading)
        reading.describe(f"labels from {reading.choices['pos column'].upper()}")
    if task.name == "morphology" and not any(_feature(w, task.feature) for w in words()):
        present = {pair.split("=")[0] for word in words() for pair in word.feats.split("|")}
        message = f"no word has the feature {task.feature} in {file.path}, which has: "
        reading.count("feature_absent", message + (", ".join(sorted(present - {"_"})) or "none"))
    if task.is_tree and _BY_FORM not in reading.choices:
        is_tagged = any(_is_punctuation(word, reading) for word in words())
        reading.choices[_BY_FORM] = not is_tagged and any(map(_looks_like_punctuation, words()))
        if reading.choices[_BY_FORM]:
            reading.describe("no word is tagged as punctuation, so that is found by its characters")
    if task.is_tree and not any(_is_punctuation(word, reading) for word in words()):
        tags = " ".join(_PUNCTUATION[task.punctuation])
        message = f"no word of {file.path} has the {task.punctuation.upper()} {tags}, so any "
        reading.count("no_punctuation", message + "punctuation is scored. See task.punctuation.")
    has_arcs = task.name == "dependencies" or task.is_tree
    for sentence in read_sentences(file, layout):
        targets = _arcs(sentence, file, reading) if has_arcs else _tags(sentence, reading)
        line = sentence.words[0].line
        yield Example(
            sentence.forms,
            tuple(targets),
            str(file.path),
            line,
            sentence.document,
            sentence.sent_id or f"{file.path.name}:{line}",
        )


def read_sentences(file: TextFile, layout: Layout | None = None) -> Iterator[Sentence]:
    """Only rows with a whole number as ID are words; ranges and empty nodes are not."""
    layout, document = layout or Layout(), None
    # A column that the file lacks is read from a `_` put after each row.
    wanted = itemgetter(*(layout.names.index(x) if x in layout.names else -1 for x in _READ))
    for block in file.blocks():
        sent_id, rows = None, []
        for number, line in block:
            if not line.lstrip().startswith("#"):
                rows.append((number, line))
            elif comment := _COMMENT.match(line.strip()):
                if comment[1] == "newdoc":
                    document = comment[2] or f"{file.path.name}:{number}"
                else:
                    sent_id = comment[2]
        words: list[Word] = []
        for number, cells in _split(file, rows, layout):
            word_id, *values = wanted([*cells, "_"])
            if word_id == str(len(words) + 1) or "ID" not in layout.names:
                words.append(Word(number, *values))
            elif not _RANGE_OR_EMPTY_NODE.fullmatch(word_id):
                raise file.error(
                    number,
                    f"the ID is {quoted(word_id)} where {len(words) + 1} is due. "
                    "Number the words from 1, and put a blank line between sentences.",
                )
        if words:
            yield Sentence(words, sent_id, document)


def _rows(head: list[str]) -> list[str]:
    return [line for line in head if line.strip() and not line.lstrip().startswith("#")]


def _cells(line: str) -> list[str]:
    return [cell.strip(" ") or cell for cell in line.split("\t")] if "\t" in line else line.split()


def _layout(file: TextFile, reading: Reading) -> Layout:
    head, task = file.head(), reading.task
    if names := declared_columns(head, task):
        has_arcs = task.name == "dependencies" or task.is_tree
        if absent := [x for x in ["FORM", *["HEAD"] * has_arcs] if x not in names]:
            cause = f"its columns ({' '.join(names)}) lack {absent[0]}, which task={task.name} "
            raise file.error(None, f"{cause}needs. {_NAME_THEM}")
        return Layout(names, declared=True)
    rows = [_cells(row) for row in _rows(head)]
    width = mode([len(cells) for cells in rows] or [len(COLUMNS)])
    has_more = any(cell.strip() for cells in rows for cell in cells[len(COLUMNS) :])
    if width == len(COLUMNS) or (width > len(COLUMNS) and not has_more):
        return Layout()
    # CoNLL-2009, for one, has other columns where CoNLL-U has HEAD and DEPREL, and its HEAD next.
    arcs = [cells[6:8] for cells in rows if len(cells) == width]
    if (
        width < _FEWEST_UNDECLARED
        or any(not re.fullmatch(r"\d+|_", parent) or name.isdecimal() for parent, name in arcs)
        or all("".join(cells[8:9]).isdecimal() for cells in rows)
    ):
        cause = f"its {width} columns are not those of CoNLL-U. {_NAME_THEM}"
        raise file.error(None, f"{cause} {first_rows(rows)}")
    message = f"the rows have {width} columns, whose first are taken for CoNLL-U's; "
    reading.count("conllu_columns", message + "task.conllu_columns names others.")
    return Layout(COLUMNS[:width])


def _split(file: TextFile, rows: list[Line], layout: Layout) -> list[tuple[int, list[str]]]:
    """A stray tab or space shifts a row's cells, so further columns must be in all its rows."""
    split, due = [(number, _cells(line)) for number, line in rows], len(layout.names)
    shortest = min((len(cells) for _, cells in split if cells[0].isdecimal()), default=due)
    for (number, cells), (_, line) in zip(split, rows, strict=True):
        most = due if layout.declared or "\t" not in line else max(due, shortest)
        if len(cells) < due or any(cell.strip() for cell in cells[most:]):
            cause = (
                f"a CoNLL-U row here has {most} tab-separated columns, and this has {len(cells)}."
            )
            raise file.error(number, f"{cause} Write _ in an empty one.")
    return split


def _pos_column(words: Iterator[Word], reading: Reading) -> str:
    if reading.task.column != "auto":
        return reading.task.column
    if sum(1 if _is_given(word.xpos) else -1 for word in words) > 0:
        return "xpos"
    reading.count("upos", "the words have no XPOS tags, or few, so their UPOS tags are the labels.")
    return "upos"


def _arcs(sentence: Sentence, file: TextFile, reading: Reading) -> Iterator[Target]:
    """span1 is the dependent and span2 its head. The root points at itself."""
    heads = list(_heads(sentence, file))
    if reading.needs_trees:
        if len(heads) > limits.TREE_WORDS:
            cause = f"the tree has over {limits.TREE_WORDS:,} words. Divide it into sentences."
            raise file.error(sentence.words[0].line, cause)
        if fault := trees.tree_fault(heads):
            raise file.error(sentence.words[fault[0]].line, fault[1])
    for index, (word, head) in enumerate(zip(sentence.words, heads, strict=True)):
        if reading.task.is_tree:
            label = trees.PUNCTUATION if _is_punctuation(word, reading) else trees.WORD
        elif not _is_given(label := word.deprel):
            raise file.error(word.line, "the word has no DEPREL. Give every word its relation.")
        yield Target((index, index + 1), (head, head + 1), (label,))


def _heads(sentence: Sentence, file: TextFile) -> Iterator[int]:
    valid = {str(position) for position in range(len(sentence.words) + 1)}
    for index, word in enumerate(sentence.words):
        if word.head not in valid or word.head == str(index + 1):
            raise file.error(
                word.line,
                f"the HEAD is {quoted(word.head)}. It must be 0 for the root, "
                f"or the ID of another of the sentence's {len(sentence.words)} words.",
            )
        yield int(word.head) - 1 if word.head != "0" else index


def _is_punctuation(word: Word, reading: Reading) -> bool:
    if reading.choices.get(_BY_FORM):
        return _looks_like_punctuation(word)
    column = reading.task.punctuation
    return getattr(word, column) in _PUNCTUATION[column]


def _looks_like_punctuation(word: Word) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in word.form)


def _tags(sentence: Sentence, reading: Reading) -> Iterator[Target]:
    feature = reading.task.feature if reading.task.name == "morphology" else None
    column = reading.choices.get("pos column", "")
    for index, word in enumerate(sentence.words):
        tag = _feature(word, feature) if feature else getattr(word, column)
        if _is_given(tag):
            yield Target((index, index + 1), None, (tag,))
        else:
            what = feature or f"{column} tag"
            reading.count("untagged_words", f"{{n}} words have no {what}, so they are no targets.")


def _feature(word: Word, name: str | None) -> str:
    pairs = (pair.partition("=") for pair in word.feats.split("|"))
    return next((value for key, _, value in pairs if key == name), "")


def _is_given(cell: str) -> bool:
    return cell.strip() not in ("", "_")
