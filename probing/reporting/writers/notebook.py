"""Write a run's summary, or any table, as the HTML that a notebook shows."""

from collections.abc import Iterable
from html import escape as escape_markup

from probing.printable import printable
from probing.reporting.summary import Summary
from probing.reporting.table import Cell, Table
from probing.reporting.writers.terminal import cell_text

STORED = (
    "This run had finished before, so its stored result is returned. "
    "settings={'force': True} computes it again."
)

_MOST_ROWS = 60
# Without these classes, a notebook takes the text between two dollar signs for a formula.
_NO_FORMULAS = 'class="tex2jax_ignore mathjax_ignore"'
_AS_DRAWN = ' style="font-family: monospace; white-space: pre; text-align: left"'


def summary_html(summary: Summary) -> str:
    """Return the same tables, cautions and answer that the terminal shows of a run."""
    run = summary.run
    parts = summary.explained_display
    parts += [f"Caution: {warning}" for warning in summary.warnings]
    if run.was_stored:
        parts.append("This result was stored by an earlier run.")
    parts.append(" ".join(summary.findings))
    html = [f"<h4>{escape(run.result.title)}</h4>"]
    for part in parts:
        html.append(table_html(part) if isinstance(part, Table) else f"<p>{escape(part)}</p>")
    step = summary.next_step
    is_in_memory = any(model.options.is_in_memory for model in run.result.models)
    if not step.repeats_arguments and not is_in_memory:
        html.append(f"<p>Next, to {escape(step.purpose)}:</p><pre>{escape(step.line())}</pre>")
    return f"<div {_NO_FORMULAS}>{''.join(html)}</div>"


def escape(text: str) -> str:
    """Return HTML that shows a text as it is, with any control characters spelt out."""
    return escape_markup(printable(text))


def table_html(table: Table) -> str:
    """Return a table as HTML. A long one is cut short, and ends by counting the rows left out."""
    header = [Cell(name) for name in table.header]
    if table.rows:  # The heading of a curve is its scale.
        header = [
            Cell(name, is_drawing=cell.is_drawing)
            for name, cell in zip(table.header, table.rows[0], strict=True)
        ]
    rows = [_row_html("th", header)]
    rows += [_row_html("td", row) for row in table.rows[:_MOST_ROWS]]
    if len(table.rows) > _MOST_ROWS:
        rows.append(_row_html("td", [Cell(f"and {len(table.rows) - _MOST_ROWS:,} more")]))
    caption = escape(f"{table.title} {table.caption}".strip())
    return f"<table {_NO_FORMULAS}><caption>{caption}</caption>{''.join(rows)}</table>"


def _row_html(tag: str, cells: Iterable[Cell]) -> str:
    html = []
    for cell in cells:
        style = _AS_DRAWN if cell.is_drawing else ""
        html.append(f"<{tag}{style}>{escape(cell_text(cell))}</{tag}>")
    return f"<tr>{''.join(html)}</tr>"
