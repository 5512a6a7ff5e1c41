"""Draw a figure as PDF and PNG."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from probing.reporting.content import Figure, Panel, Style

_DPI = 150
_FONT = "DejaVu Sans"
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#E8E8E8",
    "axes.axisbelow": True,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # A label such as PRP$ is no formula.
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
}
_PANEL_WIDTH, _PANEL_HEIGHT, _NARROWEST = 3.0, 2.4, 4.8  # Inches.
_LETTER_WIDTH, _LONGEST_NAME = 0.075, 50
_TILE_WIDTH, _TILE_HEIGHT, _LONGEST_ROW, _TILE_EDGE = 0.48, 0.32, 26, "#B0B0B0"


def fonts_for(figure: Figure) -> tuple[list[str], str]:
    """The installed fonts that its text needs, and the characters that none of them has."""
    names = [text for x in figure.panels for text in (x.title, x.x_label, x.y_label)]
    names += [f"{row['series']}{row['x']}" for row in figure.values]
    return _fonts_with(frozenset(x for x in "".join(names) if not x.isascii()))


@cache
def _fonts_with(characters: frozenset[str]) -> tuple[list[str], str]:
    families, lacking = [], set(characters)
    upright = (
        x for x in fontManager.ttflist if x.style == "normal" and x.weight in (400, "normal")
    )
    for font in sorted(upright, key=lambda font: (font.name != _FONT, font.name)):
        if not lacking:
            break
        if "Last Resort" not in font.name:  # It has a box for every character.
            with suppress(OSError, RuntimeError):
                glyph_of = FT2Font(font.fname).get_char_index
                if found := {x for x in lacking if glyph_of(ord(x))}:
                    families.append(font.name)
                    lacking -= found
    return list(dict.fromkeys([_FONT, *families])), "".join(sorted(lacking))


def draw(figure: Figure, folder: Path) -> float:
    """Returns its width in inches."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # The user's own style may run LaTeX on the labels.
        mpl.rcParams.update(_SETTINGS | {"font.family": fonts_for(figure)[0]})
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The report says it.
        canvas = _maps(figure) if figure.panels[0].rows else _canvas(figure)
        canvas.savefig(folder / f"{figure.name}.png", dpi=_DPI)
        canvas.set_layout_engine("none")
        canvas.savefig(folder / f"{figure.name}.pdf", metadata={"CreationDate": None})
    return canvas.get_figwidth()


def _canvas(figure: Figure) -> Canvas:
    panels = figure.panels
    drawn = [series for panel in panels for series in panel.series if series.points]
    styles = list(dict.fromkeys(series.style for series in drawn))
    names = list(
        dict.fromkeys(p.x for series in drawn for p in series.points if isinstance(p.x, str))
    )
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    width = max(_NARROWEST, _PANEL_WIDTH * columns + 1.5 * bool(names))
    height = 1 + len(names) * (0.2 + 0.1 * len(styles)) if names else _PANEL_HEIGHT * rows
    longest = min(_LONGEST_NAME, max(len(style.name) for style in styles))
    across = max(1, min(len(styles), int(width / (0.7 + _LETTER_WIDTH * longest))))
    canvas = Canvas(
        (width, height + 0.2 * math.ceil(len(styles) / across) + 0.1), layout="constrained"
    )
    shared = (
        {"sharex": figure.shares_scale, "sharey": True}
        if names
        else {"sharey": figure.shares_scale}
    )
    grid = canvas.subplots(rows, columns, squeeze=False, **shared).flatten()  # type: ignore[call-overload]
    for axes, panel in zip(grid, panels, strict=False):
        axes.set_title(textwrap.fill(panel.title, 32))
        if names:
            _dots(axes, panel, names, styles)
        else:
            _curves(axes, panel)
    for unused in grid[len(panels) :]:
        unused.set_visible(False)
    handles = [Line2D([], [], **_pen(style, joined=not names)) for style in styles]
    legend = canvas.legend(
        handles, ["x"] * len(styles), loc="outside lower center", ncols=across, frameon=False
    )
    for text, style in zip(legend.get_texts(), styles, strict=True):
        text.set_text(textwrap.fill(style.name, _LONGEST_NAME))  # legend() would drop `_name`.
    return canvas


def _maps(figure: Figure) -> Canvas:
    panels = figure.panels
    tiles = [(x.style, point) for panel in panels for x in panel.series for point in x.points]
    columns, heights = int(max(p.y for _, p in tiles)) + 1, [len(x.rows) for x in panels]
    names = min(_LONGEST_ROW, max(len(row) for panel in panels for row in panel.rows))
    width = max(_NARROWEST, _TILE_WIDTH * columns + _LETTER_WIDTH * names + 0.3)
    styles = list(dict.fromkeys(style for style, _ in tiles))
    across = max(1, int(width / (0.55 + _LETTER_WIDTH * max(len(x.name) for x in styles))))
    height = _TILE_HEIGHT * sum(heights) + 0.8 * len(panels) + 0.22 * -(-len(styles) // across)
    canvas = Canvas((width, height), layout="constrained")
    grid = canvas.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, panel in zip(grid.flatten(), panels, strict=True):
        for style, point in ((x.style, point) for x in panel.series for point in x.points):
            row = panel.rows.index(str(point.x))
            corner = point.y - 0.47, row - 0.45
            axes.add_patch(Rectangle(corner, 0.94, 0.9, fc=style.colour, ec=_TILE_EDGE, lw=0.5))
            axes.text(point.y, row, point.text, ha="center", va="center", fontsize=7.5)
        axes.set_yticks(range(len(panel.rows)), [textwrap.fill(x, names) for x in panel.rows])
        axes.set(xticks=range(columns), xlim=(-0.5, columns - 0.5), xlabel=panel.x_label)
        axes.set(ylim=(len(panel.rows) - 0.5, -0.5), title=panel.title)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        axes.grid(False)
    handles = [Rectangle((0, 0), 1, 1, fc=x.colour, ec=_TILE_EDGE, lw=0.5) for x in styles]
    labels = [style.name for style in styles]
    canvas.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
    return canvas


def _pen(style: Style, joined: bool = True) -> dict[str, Any]:
    return {
        "color": style.colour,
        "marker": style.marker,
        "linestyle": style.line if joined else "",
    }


def _curves(axes: Axes, panel: Panel) -> None:
    for series in panel.series:
        xs: Any = [point.x for point in series.points]
        axes.plot(xs, [point.y for point in series.points], **_pen(series.style))
        if any(point.interval for point in series.points):
            low, high = zip(*(p.interval or (p.y, p.y) for p in series.points), strict=True)
            axes.fill_between(xs, low, high, color=series.style.colour, alpha=0.15, linewidth=0)
    if panel.reference is not None:
        axes.axhline(panel.reference, color="#808080", linewidth=0.9, linestyle=":")
    drawn = [float(point.x) for series in panel.series for point in series.points]
    if panel.log_x and min(drawn) == 0:
        axes.set_xscale("symlog", linthresh=min(filter(None, drawn)), linscale=0.5)
        axes.set_xlim(left=0)
    elif panel.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(7, integer=True, steps=[1, 2, 4, 5, 10], min_n_ticks=1)
        )
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    axes.tick_params(labelleft=True)


def _dots(axes: Axes, panel: Panel, names: Sequence[str], styles: Sequence[Style]) -> None:
    for series in (series for series in panel.series if series.points):
        shift = 0.7 * ((styles.index(series.style) + 0.5) / len(styles) - 0.5)
        at = [names.index(point.x) + shift for point in series.points]
        low, high = zip(*(p.interval or (p.y, p.y) for p in series.points), strict=True)
        axes.hlines(at, low, high, color=series.style.colour)
        axes.plot([point.y for point in series.points], at, **_pen(series.style, joined=False))
    if panel.reference is not None:
        axes.axvline(panel.reference, color="#000000", linewidth=0.9)
    axes.set_yticks(range(len(names)), [textwrap.fill(name, 30) for name in names])
    axes.set(xlabel=panel.y_label, ylim=(len(names) - 0.5, -0.5))
    axes.grid(False, axis="y")
