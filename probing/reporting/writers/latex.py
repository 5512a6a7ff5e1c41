"""Write tables in the booktabs style, and the methods paragraph, as LaTeX."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_lowercase

from probing.printable import printable
from probing.reporting.table import Cell, Table
from probing.runs.result import Method

_ESCAPES = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "–": "--",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "…": r"\dots{}",
    "²": r"\textsuperscript{2}",
}
# These need braces: the first half of a ligature such as --, and a leading [ or *, which the line
# break before it would take for its option.
_NEEDS_BRACES = re.compile(r"([-',])(?=\1)|^[\[*]")
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"

# Widths are estimated in letters.
_LINE_WIDTH = 80
_WRAPPED_WIDTH = 14
"""Headers are wrapped at this width, and no column of text is made narrower."""
_DETAIL_WIDTH = 20
"""A longer detail does not stand under its cell, but becomes a footnote."""
_COLUMN_GAP = 2


def escaped(text: str) -> str:
    r"""Return LaTeX that typesets the text as it is, on one line.

    >>> print(escaped("[PRP$] <b> a_b a-b--c"))
    {[}PRP\$] \textless{}b\textgreater{} a\_b a-b{-}-c
    """
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    braced = {match.start() for match in _NEEDS_BRACES.finditer(text)}
    return "".join(
        f"{{{character}}}" if index in braced else _escaped_character(character)
        for index, character in enumerate(text)
    )


def methods_paragraph(sentences: Sequence[Method]) -> str:
    """Return the sentences with natbib citations, one to a line."""
    lines = ["% Needs natbib, and references.bib."]
    for sentence in sentences:
        citation = rf"~\citep{{{','.join(sentence.cites)}}}" if sentence.cites else ""
        lines.append(f"{escaped(sentence.text)}{citation}.")
    return "\n".join(lines) + "\n"


def tabular(table: Table) -> str:
    """Return a table as a `tabular` environment, with its title and caption in a comment.

    An interval stands under its number, and longer details become footnotes. A table that is too
    wide for the page even with its texts wrapped is scaled down.
    """
    widths = _column_widths(table)
    footnote_marks: dict[str, str] = {}
    body = [line for row in table.rows for line in _row_lines(row, footnote_marks)]
    header = [
        _header_cell(name, "l" if column < table.text_columns else "r")
        for column, name in enumerate(table.header)
    ]
    lines = [
        rf"\begin{{tabular}}{{{_column_types(widths, table.text_columns)}}}",
        r"\toprule",
        _line(header),
        r"\midrule",
        *body,
        r"\bottomrule",
        *_footnote_lines(footnote_marks, len(header)),
        r"\end{tabular}",
    ]
    packages = "booktabs"
    if _narrowest_width(widths, table.text_columns) > _LINE_WIDTH:
        packages += ",graphicx"
        lines = [_SHRINK_TO_FIT, *lines[:-1], lines[-1] + "}"]
    description = " ".join(printable(f"{table.title}. {table.caption}").split())
    comments = [
        rf"% Needs \usepackage{{{packages}}}, and under pdfLaTeX \usepackage[T1]{{fontenc}}.",
        f"% {description}",
    ]
    return "\n".join([*comments, *lines]) + "\n"


def _escaped_character(character: str) -> str:
    """Return LaTeX for one character, which compiles under pdfLaTeX, XeLaTeX and LuaLaTeX."""
    if character in _ESCAPES:
        return _ESCAPES[character]
    is_latin = character < "\u0180" and unicodedata.normalize("NFD", character)[0].isascii()
    if character.isprintable() and (is_latin or character in "ßæÆøØœŒłŁ"):
        return character
    code_point = f"{{[}}U+{ord(character):04X}{{]}}"
    if not character.isprintable():
        return code_point
    # pdfLaTeX stops at a character that it lacks, so only the Unicode engines get the character.
    return rf"\ifdefined\Umathcode {character}\else{code_point}\fi{{}}"


def _column_widths(table: Table) -> list[int]:
    """Return the width of each column if none of its cells is wrapped."""
    widths = []
    for column, name in enumerate(table.header):
        cell_widths = [_cell_width(row[column]) for row in table.rows]
        widths.append(max([min(len(name), _WRAPPED_WIDTH), *cell_widths]))
    return widths


def _cell_width(cell: Cell) -> int:
    """Return a cell's width. The small print under it takes three quarters of the usual room."""
    under_cell, _ = _split_detail(cell)
    return max(len(cell.text), len(under_cell) * 3 // 4)


def _narrowest_width(widths: Sequence[int], text_columns: int) -> int:
    """Return the table's width if its text columns are wrapped as far as they may be."""
    wrapped = [min(width, _WRAPPED_WIDTH) for width in widths[:text_columns]]
    return sum(wrapped) + sum(widths[text_columns:]) + _COLUMN_GAP * len(widths)


def _column_types(widths: Sequence[int], text_columns: int) -> str:
    """Return the column specification, such as `llrr`.

    If the table is too wide, its long text columns wrap, and share the room that the others leave.
    """
    types = ["l" if column < text_columns else "r" for column in range(len(widths))]
    long_columns = {
        column: width
        for column, width in enumerate(widths[:text_columns])
        if width > _WRAPPED_WIDTH
    }
    long_width = sum(long_columns.values())
    room = _LINE_WIDTH - _COLUMN_GAP * len(widths) - (sum(widths) - long_width)
    if long_width > room:
        total_weight = sum(width**0.5 for width in long_columns.values())
        for column, width in long_columns.items():
            letters = max(_WRAPPED_WIDTH, room * width**0.5 / total_weight)
            types[column] = rf"p{{{letters / _LINE_WIDTH:.2f}\linewidth}}"
    return "".join(types)


def _header_cell(text: str, alignment: str) -> str:
    """Return a column's name, stacked on several lines if it is long."""
    lines = [escaped(line) for line in textwrap.wrap(text, _WRAPPED_WIDTH, break_long_words=False)]
    stacked = r"\\".join(lines)
    return rf"\shortstack[{alignment}]{{{stacked}}}" if len(lines) > 1 else stacked


def _split_detail(cell: Cell) -> tuple[str, str]:
    """Return the part of a cell's detail that fits under it, and the rest for a footnote."""
    first, _, rest = cell.detail.partition("; ")
    return (first, rest) if len(first) <= _DETAIL_WIDTH else ("", cell.detail)


def _row_lines(cells: Sequence[Cell], footnote_marks: dict[str, str]) -> list[str]:
    """Return a row's line, and a second one for any small print.

    New footnotes are added to `footnote_marks`, which maps each footnote's text to its mark.
    """
    texts, small_print = [], []
    for cell in cells:
        under_cell, footnote = _split_detail(cell)
        text = rf"\textbf{{{escaped(cell.text)}}}" if cell.is_strong else escaped(cell.text)
        if footnote:
            text += footnote_marks.setdefault(footnote, _footnote_mark(len(footnote_marks)))
        texts.append(text)
        small_print.append(rf"{{\scriptsize {escaped(under_cell)}}}" if under_cell else "")
    return [_line(texts), _line(small_print)] if any(small_print) else [_line(texts)]


def _footnote_mark(index: int) -> str:
    """Return the mark a, b, ..., aa, bb, ... A digit beside a number would be read as a power."""
    repeats, letter = divmod(index, len(ascii_lowercase))
    return rf"\textsuperscript{{{ascii_lowercase[letter] * (repeats + 1)}}}"


def _footnote_lines(footnote_marks: Mapping[str, str], columns: int) -> Iterator[str]:
    """Yield the table rows that hold the footnotes, wrapped to the width of a line."""
    for footnote, mark in footnote_marks.items():
        for index, line in enumerate(textwrap.wrap(footnote, _LINE_WIDTH)):
            text = mark + escaped(line) if index == 0 else escaped(line)
            yield rf"\multicolumn{{{columns}}}{{l}}{{\scriptsize {text}}} \\"


def _line(cells: Sequence[str]) -> str:
    """Return the cells as one row of a LaTeX table."""
    return " & ".join(cells) + r" \\"
