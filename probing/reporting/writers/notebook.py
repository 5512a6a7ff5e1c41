"""Write a run's summary, or any table, as the HTML that a notebook shows."""

from collections.abc import Iterable
from html import escape

from probing.reporting.summary import Summary
from probing.reporting.table import Table
from probing.reporting.writers.terminal import cell_text

STORED = (
    "This run had finished before, so its stored result is returned. "
    "settings={'force': True} computes it again."
)

_MOST_ROWS = 60
# Without these classes, a notebook takes the text between two dollar signs for a formula.
_NO_FORMULAS = 'class="tex2jax_ignore mathjax_ignore"'


def summary_html(summary: Summary) -> str:
    """Return the same tables, findings and cautions that the terminal shows of a run."""
    run = summary.run
    parts = [*summary.display, *summary.findings]
    parts += [f"Caution: {warning}" for warning in summary.warnings]
    if run.was_stored:
        parts.append(STORED)
    html = [f"<h4>{escape(run.result.title)}</h4>"]
    for part in parts:
        html.append(table_html(part) if isinstance(part, Table) else f"<p>{escape(part)}</p>")
    return f"<div {_NO_FORMULAS}>{''.join(html)}</div>"


def table_html(table: Table) -> str:
    """Return a table as HTML. A long one is cut short, and ends by counting the rows left out."""
    rows = [_row_html("th", table.header)]
    rows += [_row_html("td", map(cell_text, row)) for row in table.rows[:_MOST_ROWS]]
    if len(table.rows) > _MOST_ROWS:
        rows.append(_row_html("td", [f"and {len(table.rows) - _MOST_ROWS:,} more"]))
    caption = escape(f"{table.title} {table.caption}".strip())
    return f"<table {_NO_FORMULAS}><caption>{caption}</caption>{''.join(rows)}</table>"


def _row_html(tag: str, texts: Iterable[str]) -> str:
    cells = "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"
