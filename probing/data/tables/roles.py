"""The roles of a table's columns, where its cells must decide, and the notes that say so."""

from collections.abc import Sequence

from probing.data.example import GOOD
from probing.data.reading import Reading, first_rows
from probing.data.tables import spans as span_cells
from probing.data.tables.cells import cell_text
from probing.data.tables.columns import (
    MINIMAL_PAIR,
    NONE,
    PAIR_NAMES,
    SPAN_CELL_ROLES,
    SPAN_ROLES,
    Row,
    Schema,
    Table,
    has_span,
    plain_name,
)
from probing.data.tables.spans import BadRow
from probing.data.tables.split_column import find_split_column
from probing.errors import quoted

# With fewer values, a column named `group` is more likely a condition, such as `control`.
_LEAST_GROUPS = 10


def settled_roles(
    table: Table, rows: Sequence[Row], schema: Schema, reading: Reading
) -> dict[str, int]:
    """Some names say too little, so the cells decide. The first file decides for the others."""
    roles = schema.roles(table.source, table.line, table.names)
    if GOOD in roles and (others := roles.keys() - {*MINIMAL_PAIR, "document", "split"}):
        cause = "each row is a minimal pair, which is its own group and needs no label, so "
        cause += f"{schema.key}.{min(others)} does not apply. Leave it out. To keep several pairs "
        raise table.error(table.line, f"{cause}in one split, use {schema.key}.document.")
    if GOOD in roles and reading.task.is_regression:
        cause = "each row is a minimal pair, whose labels are good and bad, and not numbers. "
        raise table.error(table.line, cause + "Leave task.objective=regression out.")
    if "group" in roles and "group" not in schema.given:
        cells = [row[roles["group"]] for _, row in rows]
        if not _marks_groups(table.names[roles["group"]], cells, reading):
            del roles["group"]
    for role, at in list(roles.items()):
        name = table.names[at]
        is_cell = role.removesuffix("2") in SPAN_CELL_ROLES
        if role in schema.given or not (is_cell or plain_name(name) == "target"):
            continue
        if (choice := ("span column", role)) not in reading.choices:
            pairs = [(str(row[roles["text"]]), str(row[at]).strip()) for _, row in rows]
            reading.choices[choice] = _marks_spans(table, name, role, pairs)
        if not reading.choices[choice]:
            del roles[role]
        elif not is_cell:
            message = f"the column {quoted(name)} is taken for the span's words. If the label is "
            message += f"about the whole text, set {schema.key}.word={NONE}."
            reading.count("target_column", message)
    if not has_span(roles) and has_span(roles, "2"):
        raise table.error(table.line, f"there is a second span but no first. See {schema.key}.")
    if has_span(roles) and "text2" in roles:
        span = next(role for role in roles if role in SPAN_ROLES)
        raise table.error(
            table.line,
            f"it has a second text, {quoted(table.names[roles['text2']])}, beside span columns, "
            f"but a pair's target is both whole texts. Set {schema.key}.text2={NONE} to probe the "
            f"spans, or leave their columns out, as with {schema.key}.{span}={NONE}.",
        )
    if "split" not in schema.given and not reading.words_only:
        split_column = find_split_column(table, rows, set(roles.values()), schema, reading)
        if split_column is not None:
            roles["split"] = split_column
    return roles


def _marks_groups(name: str, cells: list[object], reading: Reading) -> bool:
    """Whether a column with a group's usual name is meant as one."""
    if (choice := ("group column", plain_name(name))) not in reading.choices:
        try:
            values = list(filter(None, (cell_text("group", name, cell).strip() for cell in cells)))
        except BadRow:
            values = []
        distinct = len(set(values))
        reading.choices[choice] = _LEAST_GROUPS <= distinct < len(values)
        if reading.choices[choice]:
            message = "is taken for groups, each of which stays in one split. If it is not meant "
            message += f"so, set task.columns.group={NONE}."
        else:
            why = "no value repeats" if distinct >= _LEAST_GROUPS else f"it has {distinct} value(s)"
            message = f"is not used for groups, as {why}. To use it, set task.columns.group={name}."
        reading.count("group_column", f"the column {quoted(name)} {message}")
    return bool(reading.choices[choice])


def _marks_spans(table: Table, name: str, role: str, rows: list[tuple[str, str]]) -> bool:
    """Whether a column named `target` or `span` is meant as a span. Rows that fail are refused."""
    if role != "word" and any(cell[:1].isdecimal() or cell[:1] in ("[", "(") for _, cell in rows):
        return True
    quotes_text = sum(bool(span_cells.places(*row)) for row in rows) > len(rows) / 2
    if quotes_text and role != "word":
        word = "word2" if role.endswith("2") else "word"
        raise table.error(
            table.line,
            f"the column {quoted(name)} quotes the text. If it is the span, set "
            f"task.columns.{word}={name}; if not, task.columns.{role}={NONE}. {first_rows(rows)}",
        )
    return quotes_text


def note_columns(table: Table, roles: dict[str, int], schema: Schema, reading: Reading) -> None:
    """Say which column has which role, and which are not used."""
    shown = [
        f"column {name}" if name == str(position) else quoted(name)
        for position, name in enumerate(table.names, 1)
    ]
    reading.describe(", ".join(f"{role} from {shown[at]}" for role, at in roles.items()))
    if GOOD in roles:
        message = "each row is a minimal pair: two whole texts in one group, labelled good and bad."
        reading.count("minimal_pairs", message)
    elif not schema.for_classifier and not has_span(roles):
        what = "a pair of whole texts" if "text2" in roles else "a whole text"
        reading.count("whole_text", f"the table has no span columns, so each target is {what}.")
    for role in sorted(filter(schema.names, set(schema.optional) - roles.keys())):
        message = f"{table.source} has no column {quoted(schema.given[role])}, and is read without."
        reading.count("absent_column", message)
    unused = [at for at, name in enumerate(table.names) if name and at not in roles.values()]
    if unused and not (schema.for_classifier and "text2" in roles) and not reading.words_only:
        message = f"these are not used: {', '.join(shown[at] for at in unused)}. "
        message += f"{schema.key}.* can name them."
        if schema.for_classifier:
            names = quoted([table.names[at] for at in unused], 90)
            message = f"the table gives no second text; {schema.key}.text2 can take {names}."
        elif not {"text2", GOOD} & {*roles, *schema.given} and not has_span(roles):
            seconds = [x for x in unused if plain_name(table.names[x]) in PAIR_NAMES.values()]
            for at in seconds[:1]:
                message += f" For pairs of texts, set {schema.key}.text2={table.names[at]}."
        reading.count("unused_columns", message)
