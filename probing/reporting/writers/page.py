"""Write a report as one HTML page, which embeds its images and so stands alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources

import jinja2
from markupsafe import Markup

from probing.printable import printable
from probing.reporting.content import Figure, Panel, Style
from probing.reporting.properties import PROPERTIES
from probing.reporting.report import Report
from probing.reporting.table import Table
from probing.reporting.terms import Glossary

_MOST_COLUMNS = 10
"""A wider table is shown in several parts, so that it fits a window of 1,200 pixels."""
_MOST_COLUMNS_REPEATED = 3
_SHORTEST_LINE = 13
"""A cell of up to this many letters is not wrapped, and no longer one is wrapped more narrowly."""
_TILES_ON_A_PHONE = (7, 6, 5)
"""How many tiles a line may hold on a narrow screen, from the first choice to the last."""
_WORD = re.compile(r"[^\s-]+-?")  # A browser may break a line after a hyphen.


@dataclass(frozen=True)
class Image:
    """A figure's PNG file, as the page embeds it."""

    base64: str
    width: int
    """In CSS pixels."""


@dataclass(frozen=True)
class _Tile:
    """A layer of one row of a map. It has no style if nothing was measured there."""

    layer: int
    text: str = ""
    style: Style | None = None


def page_html(report: Report, images: Mapping[str, Image]) -> str:
    """Return the page. `images` has each figure's picture, by the figure's name."""
    engine = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined, finalize=_as_text
    )
    folder = resources.files("probing.reporting.writers")
    template = engine.from_string((folder / "page.html").read_text(encoding="utf-8"))
    return template.render(
        report=report,
        images=images,
        styles=Markup((folder / "page.css").read_text(encoding="utf-8")),
        glossary=Glossary(),
        split_at_names=_split_at_names,
        narrow_parts=_narrow_parts,
        letters_needed=_letters_needed,
        words_in=_words_in,
        map_rows=_map_rows,
        tiles_on_a_phone=_tiles_on_a_phone,
        map_legend=_map_legend,
    )


def _as_text(value: object) -> object:
    """Make any control character visible. Everything that the template writes passes here."""
    return value if isinstance(value, Markup) else printable(str(value))


def _split_at_names(sentence: str, models: Sequence[str]) -> list[str]:
    """Split a sentence so that every second part is a model's name, which may be any word.

    >>> _split_at_names("out's loss is about 2", ["out"])
    ['', 'out', "'s loss is about 2"]
    """
    names = "|".join(map(re.escape, sorted(models, key=len, reverse=True)))
    return re.split(rf"(?<!\S)({names})(?=[ ,;:']|\.?$)", sentence)


def _narrow_parts(table: Table) -> Iterator[Table]:
    """Yield the table, or parts of it that each repeat the columns which name its rows."""
    columns = range(len(table.header))
    if len(columns) <= _MOST_COLUMNS:
        yield table
        return
    repeated = min(table.text_columns, _MOST_COLUMNS_REPEATED)
    step = _MOST_COLUMNS - repeated
    for start in range(repeated, len(columns), step):
        kept = [*columns[:repeated], *columns[start : start + step]]
        yield replace(
            table,
            header=[table.header[column] for column in kept],
            rows=[[row[column] for column in kept] for row in table.rows],
            text_columns=sum(column < table.text_columns for column in kept),
        )


def _letters_needed(table: Table, column: int) -> int:
    """Return how wide a column should be at least, so that no word or short cell is broken."""
    cells = [row[column] for row in table.rows]
    texts = [text for cell in cells for text in (cell.text, cell.detail)]
    words = [word for text in (table.header[column], *texts) for word in _WORD.findall(text)]
    return max([*map(len, words), *(min(len(text), _SHORTEST_LINE) for text in texts)], default=1)


def _words_in(part: Table | Figure) -> str:
    """Return what a table or a figure says, as one text in which to look for terms."""
    texts = [part.title, part.caption]
    if isinstance(part, Table):
        texts += part.header
        # A long cell quotes the user's data, whose words are not meant as terms.
        texts += [cell.text for row in part.rows for cell in row if len(cell.text.split()) < 8]
        texts += [cell.detail for row in part.rows for cell in row]
    else:
        for panel in part.panels:
            texts += [panel.title, panel.x_label, panel.y_label, *panel.rows]
            texts += [f"{series.style.name} {series.style.meaning}" for series in panel.series]
        texts += [str(row["x"]) for row in part.values]
    return "\n".join(dict.fromkeys(texts))


def _map_rows(panel: Panel) -> Iterator[tuple[str, str, list[_Tile]]]:
    """Yield each row's name, its word for a tile, and its tiles. All have the same layers."""
    tiles = {
        (point.x, int(point.y)): _Tile(int(point.y), point.text, series.style)
        for series in panel.series
        for point in series.points
    }
    layers = sorted({layer for _, layer in tiles})
    for row in panel.rows:
        title = PROPERTIES.get(row, row)
        name = title if row in title.split() or row == title else f"{title} ({row})"
        unit = "block" if row in panel.blocks_in else "layer"
        yield name, unit, [tiles.get((row, layer), _Tile(layer)) for layer in layers]


def _tiles_on_a_phone(count: int) -> int:
    """Return how many of a row's tiles go on a narrow line, so that the last is not left alone.

    >>> _tiles_on_a_phone(7), _tiles_on_a_phone(8), _tiles_on_a_phone(13)
    (7, 6, 7)
    """
    return next((width for width in _TILES_ON_A_PHONE if count % width != 1), _TILES_ON_A_PHONE[0])


def _map_legend(panels: Sequence[Panel]) -> list[Style]:
    """Return the styles that some tile of these maps has."""
    styles = (series.style for panel in panels for series in panel.series if series.points)
    return list(dict.fromkeys(styles))
