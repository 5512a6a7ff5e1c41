"""CSV or TSV with a text, a label, and word spans, character spans, a target word, or no span."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby, pairwise

from probing.data.example import Example, Span, Target, span_fault
from probing.data.formats import delimited
from probing.data.formats.delimited import Header, plain_name
from probing.data.formats.reading import Reading
from probing.data.task import Columns
from probing.data.text_file import TextFile
from probing.errors import quoted

# For each role, the headers that are taken for it; a span's name may carry its number anywhere.
_NAMES = {
    "text": ("text", "sentence"),
    "label": ("label", "labels", "class"),
    "document": ("document", "doc", "documentid", "docid"),
    "start": ("start", "spanstart", "wordstart", "startword", "tokenstart", "starttoken"),
    "end": ("end", "spanend", "wordend", "endword", "tokenend", "endtoken"),
    "char_start": ("charstart", "startchar"),
    "char_end": ("charend", "endchar"),
    "word": ("word", "target", "targetword"),
}
_SPAN_ROLES = ("start", "end", "char_start", "char_end", "word")
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})([.,]0*)?")
_UNSPACED = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_WORD = re.compile(r"\S+")


class _BadRow(Exception):
    pass


@dataclass(frozen=True)
class _Row:
    line: int
    text: str
    spans: list[Span]  # In characters.
    labels: tuple[str, ...]
    document: str | None


def recognise(head: list[str], columns: Columns) -> bool:
    """Tag columns may be headed `text` and `label` too, but hold a word a row, in blocks."""
    if (header := _find_header(head, columns)) is None:
        return False
    names = [plain_name(name) for name in header.names]
    if header.delimiter != "\t" or any(_positions(r, names, columns) for r in _SPAN_ROLES):
        return True
    at, body = _positions("text", names, columns)[0], head[header.line :]
    blocks = [list(rows) for written, rows in groupby(body, lambda x: bool(x.strip())) if written]
    texts = ["".join(line.split("\t")[at : at + 1]) for block in blocks for line in block]
    in_blocks = 1 < len(blocks) < len(texts)
    return not (in_blocks and sum(len(text.split()) for text in texts) < 1.5 * len(texts))


def _find_header(head: list[str], columns: Columns) -> Header | None:
    def fits(names: list[str]) -> bool:
        return all(_positions(role, names, columns) for role in ("text", "label"))

    return delimited.find_header(head, fits)


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    header = _find_header(file.head(), reading.task.columns)
    assert header is not None, "the format is recognised by its header"
    roles = _roles(file, header, reading)
    rows = []
    for number, cells in delimited.rows(
        file, header, max(roles.values()) + 1, roles["label"], reading
    ):
        try:
            rows.append(_row(number, {role: cells[at] for role, at in roles.items()}, reading))
        except _BadRow as fault:
            raise file.error(number, str(fault)) from None
    unnamed = [row.line for row in rows if row.document is None]
    if 0 < len(unnamed) < len(rows):
        raise file.error(unnamed[0], "the document is empty, unlike in other rows. Fill it in.")
    # All rows of one text are cut into the same words, so that they share their features.
    cuts: defaultdict[str, set[int]] = defaultdict(set)
    for row in rows:
        cuts[row.text].update(edge for span in row.spans for edge in span)
    for row in rows:
        words = _words(row.text, sorted(cuts[row.text]))
        starts, ends = [start for start, _ in words], [end for _, end in words]
        spans = [(bisect_right(ends, start), bisect_left(starts, end)) for start, end in row.spans]
        if any(_inside_a_word(row.text, edge) for span in row.spans for edge in span):
            message = "{n} rows have a span that starts or ends between two letters, so the word "
            reading.count("cut_words", message + "is cut in two there. Check their offsets.")
        yield Example(
            tuple(row.text[start:end] for start, end in words),
            (Target(spans[0], spans[1] if len(spans) > 1 else None, row.labels),),
            str(file.path),
            row.line,
            row.document,
        )


def _positions(role: str, names: list[str], columns: Columns) -> list[int]:
    given = {key: plain_name(name) for key, name in asdict(columns).items() if name is not None}
    if role in given:
        return [at for at, name in enumerate(names) if name == given[role]]
    base = role.removesuffix("2")
    numbers = ("2",) if role != base else ("", "1") if base in _SPAN_ROLES else ("",)
    return [
        at
        for at, name in enumerate(names)
        if re.sub(r"\d", "", name) in _NAMES[base]
        and re.sub(r"\D", "", name) in numbers
        and name not in given.values()
    ]


def _roles(file: TextFile, header: Header, reading: Reading) -> dict[str, int]:
    columns = reading.task.columns
    names = [plain_name(name) for name in header.names]
    roles = {}
    for role, given in asdict(columns).items():
        found = _positions(role, names, columns)
        if len(found) > 1 or (given is not None and not found):
            raise file.error(
                header.line,
                f"{len(found)} of the columns ({', '.join(header.names)}) fit '{given or role}'. "
                f"Name one with task.columns.{role}=NAME.",
            )
        if found:
            roles[role] = found[0]
    for start in ("start", "char_start", "start2", "char_start2"):
        end = start.replace("start", "end")
        if (start in roles) != (end in roles):
            absent = end if start in roles else start
            cause = f"there is no '{absent}' column to complete the span."
            raise file.error(header.line, f"{cause} Name it with task.columns.{absent}=NAME.")
    has_span = any(role in roles for role in _SPAN_ROLES)
    if not has_span and any(f"{role}2" in roles for role in _SPAN_ROLES):
        raise file.error(header.line, "there is a second span but no first. See task.columns.")
    if not has_span:
        reading.count(
            "whole_text", "the table has no span columns, so each target is a whole text."
        )
    if unused := [
        name for at, name in enumerate(header.names) if name and at not in roles.values()
    ]:
        message = f"these columns are not used: {', '.join(unused)}. task.columns.* can name them."
        reading.count("unused_columns", message)
    return roles


def _row(line: int, cells: dict[str, str], reading: Reading) -> _Row:
    text, label, separator = cells["text"], cells["label"].strip(), reading.task.label_separator
    if not text.strip():
        raise _BadRow("the text is empty. Fill it in, or remove the row.")
    if not label and not separator:
        raise _BadRow("the label is empty. Fill it in, or remove the row.")
    parts = (part.strip() for part in label.split(separator)) if separator else [label]
    spans = [span for suffix in ("", "2") if (span := _span(text, cells, suffix))]
    document = cells.get("document", "").strip() or None
    labels = tuple(dict.fromkeys(filter(None, parts)))
    return _Row(line, text, spans or [(0, len(text))], labels, document)


def _span(text: str, cells: dict[str, str], suffix: str) -> Span | None:
    """In characters. A word that is given beside offsets serves to check them."""
    word = cells.get(f"word{suffix}")
    if f"char_start{suffix}" in cells:
        span = _number(cells[f"char_start{suffix}"]), _number(cells[f"char_end{suffix}"])
        if fault := span_fault(span, len(text), "characters"):
            raise _BadRow(fault)
        if not text[span[0] : span[1]].strip():
            raise _BadRow(f"the span [{span[0]}, {span[1]}) holds only spaces. Check the offsets.")
    elif f"start{suffix}" in cells:
        words = _words(text, [])
        first, last = _number(cells[f"start{suffix}"]), _number(cells[f"end{suffix}"])
        if fault := span_fault((first, last), len(words)):
            raise _BadRow(f"{fault} For character offsets, name the columns char_start, char_end.")
        span = words[first][0], words[last - 1][1]
    else:
        return None if word is None else _find(text, word)
    covered = text[span[0] : span[1]]
    if word is not None and plain_name(word) != plain_name(covered):
        raise _BadRow(
            f"the span holds {quoted(covered)}, but the row's word is {quoted(word)}. Correct the "
            "offsets, or rename the word column if it does not quote the text."
        )
    return span


def _find(text: str, word: str) -> Span:
    if not word.strip():
        raise _BadRow("the target word is empty. Fill it in, or remove the row.")
    pattern = r"\s+".join(map(re.escape, word.split()))
    found: list[Span] = []
    for flags in (re.NOFLAG, re.IGNORECASE):
        spans = [match.span() for match in re.finditer(pattern, text, flags)]
        whole = [s for s in spans if not any(_inside_a_word(text, edge) for edge in s)]
        # Where a script needs no spaces but the text has them, they settle it.
        spaced = [m.span() for m in re.finditer(rf"(?<!\w){pattern}(?!\w)", text, flags)]
        found = found or [span for span in whole if span in spaced] or whole
    if len(found) != 1:
        raise _BadRow(
            f"the target word {quoted(word)} stands {len(found)} times in the text. "
            "Give its place in columns named char_start and char_end."
        )
    return found[0]


def _number(cell: str) -> int:
    if not (found := _WHOLE_NUMBER.fullmatch(cell.strip())) or len(found[2] or "") == 4:
        raise _BadRow(f"the offset {quoted(cell)} is not a plain whole number. Correct it.")
    return int(found[1])


def _words(text: str, cuts: list[int]) -> list[Span]:
    """The runs of non-space characters, cut also where a span starts or ends."""
    return [
        match.span()
        for start, end in pairwise([0, *cuts, len(text)])
        for match in _WORD.finditer(text, start, end)
    ]


def _inside_a_word(text: str, edge: int) -> bool:
    """Scripts that are written without spaces have no boundaries to go by."""
    return 0 < edge < len(text) and all(
        (c == "_" or unicodedata.category(c)[0] in "LMN")
        and not unicodedata.name(c, "").startswith(_UNSPACED)
        for c in text[edge - 1 : edge + 1]
    )
