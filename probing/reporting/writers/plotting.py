"""Draw a report's figure with matplotlib, as PDF and PNG."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.figure
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from probing.printable import printable
from probing.reporting.content import Figure, Panel, Series, Style
from probing.reporting.fonts import fonts_for

_DPI = 150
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
_TILE_EDGE_COLOUR = "#B0B0B0"

# In inches.
_PANEL_WIDTH = 3.0
_PANEL_HEIGHT = 2.4
_TILE_WIDTH = 0.48
_TILE_HEIGHT = 0.32
_LETTER_WIDTH = 0.075
_NARROWEST_FIGURE = 4.8
_TITLE_LETTER_WIDTH = 0.09
_TITLE_HEIGHT = 0.3

# In letters. Longer texts are wrapped.
_LONGEST_LEGEND_ENTRY = 50
_LONGEST_MAP_ROW_NAME = 26
_LONGEST_AXIS_LABEL = 32


class Canvas(matplotlib.figure.Figure):
    """A matplotlib figure that a notebook shows even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=_DPI)
        return image.getvalue()


def draw(figure: Figure, folder: Path) -> float:
    """Write a figure into the folder as PNG and PDF, and return its width in inches."""
    with _our_style(figure), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The report says so.
        canvas = _canvas(figure)
        canvas.savefig(folder / f"{figure.name}.png", dpi=_DPI)
        canvas.set_layout_engine("none")  # The PDF reuses the layout, which is slow to find.
        canvas.savefig(folder / f"{figure.name}.pdf", metadata={"CreationDate": None})
    return canvas.get_figwidth()


def draw_in_memory(figure: Figure) -> Canvas:
    """Return a figure as matplotlib's, under its title, for a user to show, change or save."""
    with _our_style(figure):
        canvas = _canvas(figure)
        letters_in_a_line = int(canvas.get_figwidth() / _TITLE_LETTER_WIDTH)
        canvas.suptitle(_label(figure.title, letters_in_a_line))
        canvas.set_figheight(canvas.get_figheight() + _TITLE_HEIGHT)
        canvas.draw_without_rendering()  # Ticks are made on the first draw, in the style of then.
    return canvas


@contextmanager
def _our_style(figure: Figure) -> Iterator[None]:
    """Use our matplotlib settings for the block, with the fonts that the figure's text needs."""
    font_families, _ = fonts_for(figure)
    with mpl.rc_context():
        mpl.rcdefaults()  # The user's own style may run LaTeX on the labels.
        mpl.rcParams.update(_SETTINGS | {"font.family": font_families})
        yield


def _canvas(figure: Figure) -> Canvas:
    return _map_canvas(figure) if figure.panels[0].rows else _plot_canvas(figure)


def _plot_canvas(figure: Figure) -> Canvas:
    """Draw a figure whose panels hold curves or rows of dots, in a grid above one legend."""
    panels = figure.panels
    all_series = [series for panel in panels for series in panel.series if series.points]
    styles = list(dict.fromkeys(series.style for series in all_series))
    x_values = dict.fromkeys(point.x for series in all_series for point in series.points)
    row_names = [x for x in x_values if isinstance(x, str)]

    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    if row_names:  # Values run along the x axis, and the names need room on the left.
        width = max(_NARROWEST_FIGURE, _PANEL_WIDTH * columns + 1.5)
        height = 1 + len(row_names) * (0.2 + 0.1 * len(styles))
        shared_axes = {"sharex": figure.shares_scale, "sharey": True}
    else:
        width = max(_NARROWEST_FIGURE, _PANEL_WIDTH * columns)
        height = _PANEL_HEIGHT * rows
        shared_axes = {"sharey": figure.shares_scale}
    longest_entry = min(_LONGEST_LEGEND_ENTRY, max(len(style.name) for style in styles))
    legend_columns = max(1, min(len(styles), int(width / (0.7 + _LETTER_WIDTH * longest_entry))))
    legend_height = 0.2 * math.ceil(len(styles) / legend_columns) + 0.1

    canvas = Canvas((width, height + legend_height), layout="constrained")
    grid = canvas.subplots(rows, columns, squeeze=False, **shared_axes).flatten()  # type: ignore[call-overload]
    for axes, panel in zip(grid, panels, strict=False):
        axes.set_title(_label(panel.title, 32))
        if row_names:
            _draw_dots(axes, panel, row_names, styles)
        else:
            _draw_curves(axes, panel)
    for unused_axes in grid[len(panels) :]:
        unused_axes.set_visible(False)
    handles = [Line2D([], [], **_line_options(style, joined=not row_names)) for style in styles]
    _add_legend(canvas, handles, styles, legend_columns)
    return canvas


def _map_canvas(figure: Figure) -> Canvas:
    """Draw a figure whose panels are maps of tiles, one above the other, with one legend."""
    panels = figure.panels
    all_series = [series for panel in panels for series in panel.series if series.points]
    styles = list(dict.fromkeys(series.style for series in all_series))
    layers = [int(point.y) for series in all_series for point in series.points]
    columns = range(min(1, *layers), max(layers) + 1)  # Sites inside a block have no layer 0.
    row_counts = [len(panel.rows) for panel in panels]
    name_width = min(_LONGEST_MAP_ROW_NAME, max(len(row) for panel in panels for row in panel.rows))

    width = max(_NARROWEST_FIGURE, _TILE_WIDTH * len(columns) + _LETTER_WIDTH * name_width + 0.3)
    longest_entry = max(len(style.name) for style in styles)
    legend_columns = max(1, int(width / (0.55 + _LETTER_WIDTH * longest_entry)))
    legend_height = 0.22 * math.ceil(len(styles) / legend_columns)
    height = _TILE_HEIGHT * sum(row_counts) + 0.8 * len(panels) + legend_height

    canvas = Canvas((width, height), layout="constrained")
    grid = canvas.subplots(len(panels), squeeze=False, height_ratios=row_counts).flatten()
    for axes, panel in zip(grid, panels, strict=True):
        _draw_map(axes, panel, columns, name_width)
    _add_legend(canvas, [_tile((0, 0), style) for style in styles], styles, legend_columns)
    return canvas


def _draw_curves(axes: Axes, panel: Panel) -> None:
    """Draw each series as a line, with its intervals as a band around it."""
    for series in panel.series:
        xs: Any = [point.x for point in series.points]
        axes.plot(xs, [point.y for point in series.points], **_line_options(series.style))
        if any(point.interval for point in series.points):
            lows, highs = _interval_ends(series)
            axes.fill_between(xs, lows, highs, color=series.style.colour, alpha=0.15, linewidth=0)
    if panel.reference is not None:
        axes.axhline(panel.reference, color="#808080", linewidth=0.9, linestyle=":")
    _set_x_scale(axes, panel)
    axes.set(xlabel=_label(panel.x_label), ylabel=_label(panel.y_label))
    axes.tick_params(labelleft=True)


def _set_x_scale(axes: Axes, panel: Panel) -> None:
    """Give a panel of curves whole-numbered ticks, or a log scale that may start at 0."""
    xs = [float(point.x) for series in panel.series for point in series.points]
    if panel.log_x and min(xs) == 0:
        axes.set_xscale("symlog", linthresh=min(x for x in xs if x), linscale=0.5)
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


def _draw_dots(axes: Axes, panel: Panel, row_names: Sequence[str], styles: Sequence[Style]) -> None:
    """Draw each point as a dot in its named row, with its interval as a line through it."""
    for series in panel.series:
        if not series.points:
            continue
        # The styles are spread over the height of a row, so that their dots do not overlap.
        offset = 0.7 * ((styles.index(series.style) + 0.5) / len(styles) - 0.5)
        heights = [row_names.index(point.x) + offset for point in series.points]
        values = [point.y for point in series.points]
        axes.hlines(heights, *_interval_ends(series), color=series.style.colour)
        axes.plot(values, heights, **_line_options(series.style, joined=False))
    if panel.reference is not None:
        axes.axvline(panel.reference, color="#000000", linewidth=0.9)
    axes.set_yticks(range(len(row_names)), [_label(name, 30) for name in row_names])
    axes.set(xlabel=_label(panel.y_label), ylim=(len(row_names) - 0.5, -0.5))
    axes.grid(False, axis="y")


def _draw_map(axes: Axes, panel: Panel, columns: range, name_width: int) -> None:
    """Draw each point as a coloured tile with its text. Row names wrap at `name_width` letters."""
    for series in panel.series:
        for point in series.points:
            row = panel.rows.index(str(point.x))
            axes.add_patch(_tile((point.y - 0.47, row - 0.45), series.style))
            axes.text(point.y, row, point.text, ha="center", va="center", fontsize=7.5)
    row_names = [_label(name, name_width) for name in panel.rows]
    axes.set_yticks(range(len(row_names)), row_names)
    axes.set(xticks=columns, xlim=(columns[0] - 0.5, columns[-1] + 0.5), xlabel=panel.x_label)
    axes.set(ylim=(len(row_names) - 0.5, -0.5), title=printable(panel.title))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.grid(False)


def _label(text: str, width: int = _LONGEST_AXIS_LABEL) -> str:
    """Return a text wrapped at `width` letters, with any control characters spelt out."""
    return textwrap.fill(printable(text), width)


def _add_legend(
    canvas: Canvas, handles: Sequence[Any], styles: Sequence[Style], columns: int
) -> None:
    """Add a legend below the panels, with a handle and a name for each style."""
    # The names are set afterwards, since legend() would drop one that starts with an underscore.
    placeholders = ["x" for _ in styles]
    legend = canvas.legend(
        handles, placeholders, loc="outside lower center", ncols=columns, frameon=False
    )
    for text, style in zip(legend.get_texts(), styles, strict=True):
        text.set_text(_label(style.name, _LONGEST_LEGEND_ENTRY))


def _tile(corner: tuple[float, float], style: Style) -> Rectangle:
    """Return a coloured rectangle that nearly fills one cell of a grid."""
    return Rectangle(corner, 0.94, 0.9, fc=style.colour, ec=_TILE_EDGE_COLOUR, lw=0.5)


def _line_options(style: Style, joined: bool = True) -> dict[str, Any]:
    """Return matplotlib's arguments for a style. Unless it is `joined`, only markers are drawn."""
    return {
        "color": style.colour,
        "marker": style.marker,
        "linestyle": style.line if joined else "",
    }


def _interval_ends(series: Series) -> tuple[list[float], list[float]]:
    """Return the low and the high end of each point's interval, or its y where it has none."""
    intervals = [point.interval or (point.y, point.y) for point in series.points]
    return [low for low, _ in intervals], [high for _, high in intervals]
