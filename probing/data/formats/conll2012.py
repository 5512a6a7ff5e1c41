"""Read CoNLL-2012, the column format of OntoNotes."""

import re
from collections.abc import Iterator
from statistics import mode

from probing.data.example import Example, Target
from probing.data.formats import brackets, trees
from probing.data.reading import Reading
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

_ROW_START = re.compile(r"\s*\S+\s+\d+\s+\d+\s+\S+\s+\S+")
_BOUNDARY = re.compile(r"#\s*(begin|end) document")

# The positions of the columns. Coreference is in the last one, after a column for each predicate.
_DOCUMENT = 0
_WORD_NUMBER = 2
_WORD = 3
_POS = 4
_PARSE = 5
_ENTITY = 10
_FIRST_ROLE = 11

SentenceRows = list[tuple[int, list[str]]]
"""The line number and the cells of each word."""


def recognise(head: list[str]) -> bool:
    """Tell whether the rows start with a document's name, a part number and a word number."""
    rows = [line for line in head if line.strip() and not line.startswith("#")]
    fitting = [row for row in rows if _ROW_START.match(row) and len(row.split()) > _ENTITY]
    is_declared = any(map(_BOUNDARY.match, head)) and any(map(_ROW_START.match, rows))
    return is_declared or len(fitting) > len(rows) / 2


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield an example for each sentence, or, for SRL, one for each predicate."""
    for sentences in _document_parts(file):
        if reading.task.name == "coref":
            targets = [[pairs] for pairs in _coreference_targets(file, sentences, reading)]
        else:
            targets = [_targets_by_example(file, sentence, reading) for sentence in sentences]
        for sentence, targets_by_example in zip(sentences, targets, strict=True):
            line, first_cells = sentence[0]
            words = tuple(_unescape(cells[_WORD]) for _, cells in sentence)
            document = first_cells[_DOCUMENT]
            sentence_id = f"{file.path.name}:{line}"
            for example_targets in targets_by_example:
                yield Example(words, example_targets, str(file.path), line, document, sentence_id)


def _document_parts(file: TextFile) -> Iterator[list[SentenceRows]]:
    """Yield the sentences of each part of a document. Chain numbers hold within one part."""
    part: list[SentenceRows] = []
    for block in file.blocks():
        sentence = [(n, _split_cells(line)) for n, line in block if not line.startswith("#")]
        if sentence:
            _check_and_pad(file, sentence)
        is_new_part = any(_BOUNDARY.match(line) and "begin" in line for _, line in block)
        if part and (is_new_part or (sentence and _part_name(sentence) != _part_name(part[0]))):
            yield part
            part = []
        if sentence:
            part.append(sentence)
    if part:
        yield part


def _part_name(sentence: SentenceRows) -> list[str]:
    """Return the document's name and the part number."""
    _, cells = sentence[0]
    return cells[:_WORD_NUMBER]


def _split_cells(line: str) -> list[str]:
    """Split a line at its tabs, or at runs of spaces if it has none."""
    if "\t" not in line:
        return re.split(" +", line.strip(" "))
    return [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")]


def _check_and_pad(file: TextFile, sentence: SentenceRows) -> None:
    """Refuse a malformed row, and restore an empty last cell that was trimmed from its line."""
    cell_counts = [len(cells) for _, cells in sentence]
    column_count = mode(cell_counts)
    if column_count + 1 in cell_counts:  # Most rows have lost their last cell.
        column_count += 1
    _, first_cells = sentence[0]
    first_word_number = 1 if first_cells[_WORD_NUMBER:_WORD] == ["1"] else 0
    for word_number, (line, cells) in enumerate(sentence, first_word_number):
        lost_last_cell = len(cells) == column_count - 1 and cells[-1] in brackets.EMPTY_CELLS
        if len(cells) <= _POS or (len(cells) != column_count and not lost_last_cell):
            expected = column_count if column_count > _POS else _FIRST_ROLE + 1
            cause = f"the row has {len(cells)} columns where its sentence has {expected}."
            raise file.error(line, f"{cause} Write - or * in an empty one.")
        if cells[_WORD_NUMBER] != str(word_number):
            cause = f"the word number is {quoted(cells[_WORD_NUMBER])} where {word_number} is due."
            raise file.error(line, f"{cause} Put a blank line between sentences.")
        if cells[_WORD] == "[WORD]":
            cause = "this is a skeleton file, whose words are masked. Use the *_conll files."
            raise file.error(line, cause)
        cells += [""] * (column_count - len(cells))


def _unescape(word: str) -> str:
    """Undo the treebank's escapes, and OntoNotes' slash before punctuation in speech."""
    return word[1:] if word in ("/.", "/?", "/-") else trees.unescape(word)


def _column(sentence: SentenceRows, position: int) -> list[Line]:
    """Return each word's line number and its cell in this column."""
    return [(line, cells[position] if position < len(cells) else "") for line, cells in sentence]


def _targets_by_example(
    file: TextFile, sentence: SentenceRows, reading: Reading
) -> list[tuple[Target, ...]]:
    """Return the task's targets for each of the sentence's examples. Only SRL has several."""
    match reading.task.name:
        case "srl":
            _, first_cells = sentence[0]
            columns = (_column(sentence, i) for i in range(_FIRST_ROLE, len(first_cells)))
            roles = [column for column in columns if any("*" in cell for _, cell in column)]
            return [brackets.role_targets(file, column) for column in roles] or [()]
        case "entities":
            spans = brackets.labelled_spans(file, _column(sentence, _ENTITY))
            return [tuple(Target(span, None, (label,)) for span, label in spans)]
        case "constituents":
            return [_constituent_targets(file, sentence, reading)]
        case _:
            return [_pos_targets(sentence, reading)]


def _pos_targets(sentence: SentenceRows, reading: Reading) -> tuple[Target, ...]:
    """Return a target for each word that has a part-of-speech tag, and count the others."""
    targets = tuple(
        Target((index, index + 1), None, (tag,))
        for index, (_, tag) in enumerate(_column(sentence, _POS))
        if tag not in brackets.EMPTY_CELLS
    )
    message = "{n} words have no tag, so they are no targets."
    reading.count("untagged_words", message, len(sentence) - len(targets))
    return targets


def _constituent_targets(
    file: TextFile, sentence: SentenceRows, reading: Reading
) -> tuple[Target, ...]:
    """Return the phrases of the parse column, which is a tree with a `*` for each word."""
    column = _column(sentence, _PARSE)
    if all(cell == "*" or cell in brackets.EMPTY_CELLS for _, cell in column):
        reading.count("unparsed_sentences", "{n} sentences have no parse, and so no targets.")
        return ()
    with_leaves = [(line, cell.replace("*", "(X x)")) for line, cell in column]
    parsed = list(trees.parse(file, with_leaves))
    if len(parsed) != 1 or len(parsed[0].words) != len(sentence):
        cause = "the parse column is not one tree with one * for each word."
        raise file.error(sentence[0][0], cause)
    return tuple(parsed[0].constituents)


def _coreference_targets(
    file: TextFile, sentences: list[SentenceRows], reading: Reading
) -> list[tuple[Target, ...]]:
    """Return the pairs of mentions in each sentence of one part of a document."""
    last_column = [(line, cells[-1]) for sentence in sentences for line, cells in sentence]
    # A row that has lost its empty last cell ends in a cell of roles.
    last_column = [(line, "" if "*" in cell else cell) for line, cell in last_column]
    mentions = brackets.mentions(file, last_column)
    by_sentence, crossing = brackets.group_by_sentence(mentions, list(map(len, sentences)))
    message = "{n} mentions cross a sentence boundary, so they are in no pair."
    reading.count("crossing_mentions", message, crossing)
    return [
        tuple(brackets.mention_pairs(file, sentence[0][0], spans))
        for sentence, spans in zip(sentences, by_sentence, strict=True)
    ]
