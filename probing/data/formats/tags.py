"""A word and its tags on each line: IOB1, IOB2, BIOES, or one plain tag for each word."""

import re
from collections.abc import Iterator
from statistics import median

from probing.data.example import Example, Target
from probing.data.formats.reading import Reading
from probing.data.text_file import TextFile
from probing.errors import ProbingError, quoted

_CHUNK_TAG = re.compile(r"O|[BIESLUM]-.+|[BI]")
_HEADER = re.compile(r"(words?|tokens?|text)\s.*\b(tags?|labels?|ner|ner_tags|pos)", re.IGNORECASE)
_COMMENT = re.compile(r"# .*[=:]")

Row = tuple[int, list[str]]


def recognise_chunks(head: list[str]) -> bool:
    rows = [_cells(line) for line in head if line.strip() and not line.startswith(("#", "-DOC"))]
    tags = [row[-1] for row in rows if len(row) > 1 and _CHUNK_TAG.fullmatch(row[-1])]
    return len(tags) > len(rows) / 2 and _holds_words(rows)


def recognise_plain(head: list[str]) -> bool:
    rows = [_cells(line) for line in head if line.strip() and not _is_comment(line)]
    widths = [len(row) for row in rows]
    regular = bool(rows) and widths.count(int(median(widths))) >= 0.9 * len(rows)
    has_sentences = any(not line.strip() for line in head)
    return regular and 2 <= median(widths) <= 4 and has_sentences and _holds_words(rows)


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    sentences = list(_sentences(file, reading))
    if not sentences:
        return
    word_column, tag_column = _columns(file, [rows for _, rows in sentences], reading)
    tags = [cells[tag_column] for _, rows in sentences for _, cells in rows]
    chunked = sum(bool(_CHUNK_TAG.fullmatch(tag)) for tag in tags) > len(tags) / 2
    chunked &= reading.task.name != "pos" and any(tag[:1] in "BISU" and tag for tag in tags)
    chunked &= any("-" in tag for tag in tags) or set(tags) <= {"B", "I", "O"}
    for document, rows in sentences:
        tagged = [(number, cells[tag_column]) for number, cells in rows]
        if chunked:
            targets = list(_chunks(file, tagged))
        else:
            outside = "O" if reading.task.name == "entities" else None
            targets = [
                Target((index, index + 1), None, (tag,))
                for index, (_, tag) in enumerate(tagged)
                if tag != outside
            ]
        words, line = tuple(cells[word_column] for _, cells in rows), rows[0][0]
        sentence_id = f"{file.path.name}:{line}"
        yield Example(words, tuple(targets), str(file.path), line, document, sentence_id)
    if not chunked and reading.task.name != "pos":
        reading.count(
            "plain_tags", "the tags are not IOB or BIOES, so each word is its own target."
        )


def _cells(line: str) -> list[str]:
    if "\t" in line.strip(" \t"):
        return [cell.strip(" ") or cell for cell in line.rstrip(" \t").split("\t")]
    return re.split(" +", line.strip(" \t"))


def _holds_words(rows: list[list[str]]) -> bool:
    """Not whole sentences, as in a table that lacks its header."""
    return median(len(row[0].split()) for row in rows) <= 2


def _is_comment(line: str) -> bool:
    """A word may start with # too, but then a tag ends its line."""
    cells = _cells(line)
    if not line.startswith("#") or (len(cells) > 1 and _CHUNK_TAG.fullmatch(cells[-1])):
        return False
    return len(cells) == 1 or ("\t" not in line and len(cells) > 2 and bool(_COMMENT.match(line)))


def _sentences(file: TextFile, reading: Reading) -> Iterator[tuple[str | None, list[Row]]]:
    document, is_first = None, True
    for block in file.blocks():
        rows: list[Row] = []
        for number, line in block:
            if line.lstrip().startswith("-DOCSTART-"):
                if rows:
                    yield document, rows
                document, rows = f"{file.path.name}:{number}", []
            elif _is_comment(line) or (is_first and _HEADER.fullmatch(line.strip())):
                reading.count("comment_lines", "{n} header or comment lines are not words.")
            else:
                rows.append((number, _cells(line)))
            is_first = False
        if rows:
            yield document, rows


def _columns(file: TextFile, sentences: list[list[Row]], reading: Reading) -> tuple[int, int]:
    rows = [row for sentence in sentences for row in sentence]
    width = max(2, int(median(len(cells) for _, cells in rows)))
    for number, cells in rows:
        if len(cells) != width:
            cause = f"the line has {len(cells)} columns where the others have {width}."
            raise file.error(number, f"{cause} Give each word its tag, with tabs between columns.")
    numbered = width > 2 and all(cells[0].isdecimal() for _, cells in rows)
    given = reading.task.columns
    word = _column_number("text", given.text, width) or (2 if numbered else 1)
    tag = _column_number("label", given.label, width)
    if tag is None:
        tag = word + 1 if reading.task.name == "pos" and word < width else width
        if width - numbered > 2:
            message = f"the words are read from column {word} and the tags from column {tag}"
            reading.count("tag_column", f"{message}; task.columns.label=N chooses another.")
    if reading.task.name == "pos" and all(_CHUNK_TAG.fullmatch(c[tag - 1]) for _, c in rows):
        raise file.error(None, f"column {tag} holds chunk tags. Use task=entities or task=custom.")
    return word - 1, tag - 1


def _column_number(key: str, given: str | None, width: int) -> int | None:
    if given is not None and given not in map(str, range(1, width + 1)):
        raise ProbingError(f"task.columns.{key}={given}: for tag columns, give 1 to {width}.")
    return None if given is None else int(given)


def _chunks(file: TextFile, tagged: list[tuple[int, str]]) -> Iterator[Target]:
    """One rule reads all the schemes: I, M, E and L continue an open chunk of their own type."""
    start, kind = 0, None
    for index, (number, tag) in enumerate([*tagged, (0, "O")]):
        if not _CHUNK_TAG.fullmatch(tag):
            cause = f"{quoted(tag)} is not a chunk tag like the others."
            raise file.error(number, f"{cause} Write O, or B-, I-, E- or S- and a type.")
        prefix, label = tag[0], tag[2:] or "chunk"
        if kind is not None and not (prefix in "IMEL" and label == kind):
            yield Target((start, index), None, (kind,))
            kind = None
        if prefix != "O" and kind is None:
            start, kind = index, label
        if prefix in "ELSU":
            yield Target((start, index + 1), None, (label,))
            kind = None
