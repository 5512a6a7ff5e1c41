"""Find the rows of a table that are no labelled examples: missing labels and totals."""

from collections.abc import Mapping, Sequence

from probing.data.example import place_of
from probing.data.reading import Reading
from probing.data.tables import missing
from probing.data.tables.cells import is_blank
from probing.data.tables.columns import Row, Schema, Table, plain_name
from probing.data.tables.totals import find_total_rows
from probing.errors import quoted

NO_CONSENSUS = "-"
"""The label of an NLI pair on which the annotators did not agree."""


def rows_without_a_label(
    table: Table, rows: Sequence[Row], schema: Schema, reading: Reading
) -> tuple[set[int], set[int]]:
    """Return the positions of the rows whose label is missing, and those of the totals."""
    roles = schema.roles(table.source, table.line, table.names)
    if "label" not in roles or "text" not in roles:
        return set(), set()
    texts, labels = ([_typed(row[roles[role]]) for _, row in rows] for role in ("text", "label"))
    is_regression = reading.task.is_regression
    # Where a cell lists several labels, a blank one is a text to which none applies.
    blank_is_missing = schema.for_classifier or not reading.task.label_separator
    unlabelled = {
        position
        for position, label in enumerate(labels)
        if (blank_is_missing and not label)
        or (label and missing.is_missing(label, schema.layout.missing_labels, is_regression))
    }
    pairs = list(zip(texts, labels, strict=True))
    totals = find_total_rows(pairs, is_regression, schema.layout.total_row)
    unlabelled -= totals
    if totals:
        first = min(totals)
        message = f"{place_of(table.source, rows[first][0])} ({quoted(texts[first])}) sums up the "
        message += f"table, so {{n}} such row(s) give no target. {schema.key}.total_row=false "
        reading.count("total_rows", message + "reads them as examples.", len(totals))
    if not reading.needs_labels or reading.words_only:
        return unlabelled, totals

    if rows and len(unlabelled) + len(totals) == len(rows):
        cause = "the label is empty or missing, here and in every other row. Give a labelled file, "
        raise table.error(rows[0][0], f"{cause}or choose another column with {schema.key}.label.")
    if schema.layout.missing_labels is None and not is_regression:
        _refuse_placeholders(table, rows, labels, roles, schema)
    reading.count("blank_labels", missing.LEFT_OUT, len(unlabelled))
    return unlabelled, totals


def _refuse_placeholders(
    table: Table,
    rows: Sequence[Row],
    labels: Sequence[str],
    roles: Mapping[str, int],
    schema: Schema,
) -> None:
    distinct = set(labels)
    if schema.for_classifier or is_nli(table, roles):
        distinct.discard(NO_CONSENSUS)
    placeholders = missing.placeholders_among(distinct)
    if placeholders:
        line, _ = rows[min(map(labels.index, placeholders))]
        raise table.error(line, missing.question(placeholders, schema.key))


def is_nli(table: Table, roles: Mapping[str, int]) -> bool:
    """Whether the table has the layout of SNLI and MNLI, where `-` marks a row to skip."""
    return "text2" in roles and plain_name(table.names[roles["label"]]) == "goldlabel"


def _typed(cell: object) -> str:
    """The cell as a CSV file would hold it. A value of a wrong type is refused with its row."""
    if is_blank(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
