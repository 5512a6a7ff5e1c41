"""From a table's rows to labelled texts, and from those to words with targets."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from probing import fingerprints
from probing.data.example import BAD, GOOD, Example, Span, Target
from probing.data.reading import Reading
from probing.data.tables import spans as span_cells
from probing.data.tables.cells import cell_text, is_blank
from probing.data.tables.columns import (
    MINIMAL_PAIR,
    NONE,
    Row,
    Schema,
    Table,
)
from probing.data.tables.left_out import NO_CONSENSUS, is_nli, rows_without_a_label
from probing.data.tables.roles import note_columns, settled_roles
from probing.data.tables.rows import open_table, recognise
from probing.data.tables.spans import BadRow
from probing.data.tables.split_column import split_of
from probing.data.task import TextColumns
from probing.data.text_file import TextFile
from probing.errors import quoted

_SKIPPED = "{n} rows are skipped, because their label is '-'."
_LINE_END = re.compile(r"\r\n?")

_Parsed = tuple[tuple[str, ...], tuple[str, ...], tuple[Span, ...]]


@dataclass(frozen=True, slots=True)
class LabelledText:
    """A row: one text or a pair, not yet cut into words."""

    texts: tuple[str, ...]
    labels: tuple[str, ...]
    spans: tuple[Span, ...] = ()
    """In characters of the first text. Without any, the target is the whole text."""
    document: str | None = field(default=None, compare=False)
    genre: str | None = field(default=None, compare=False)
    source: str = field(default="", compare=False)
    line: int | None = field(default=None, compare=False)
    split: str | None = field(default=None, compare=False)
    group: str | None = field(default=None, compare=False)
    is_skipped: bool = field(default=False, compare=False)
    """A probe's row without a label, or a total. It gives no target, but keeps its row number."""

    @property
    def label(self) -> str:
        """A classifier's rows have exactly one."""
        return self.labels[0]


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """A probe's examples."""
    schema = Schema.of_probe(reading.task, reading.optional - {"label"})
    # A title is easily taken for a header that needs only one name, so that is the last resort.
    if not reading.needs_labels and not recognise(file, schema, reading):
        schema = Schema.of_probe(reading.task, reading.optional)
    return read_table(open_table(file, schema, reading), schema, reading)


def read_table(table: Table, schema: Schema, reading: Reading) -> Iterator[Example]:
    """A probe's examples, from a table of any source."""
    return examples_of(list(labelled_texts(table, schema, reading)), reading)


def read_texts(
    file: TextFile, reading: Reading, columns: TextColumns | None = None
) -> list[LabelledText]:
    """A classifier's texts or pairs."""
    schema = Schema.of_classifier(columns or TextColumns())
    return list(labelled_texts(open_table(file, schema, reading), schema, reading))


def labelled_texts(table: Table, schema: Schema, reading: Reading) -> Iterator[LabelledText]:
    """Read the rows of any source, each by the roles of its columns."""
    rows = list(table.rows)
    unlabelled, totals = rows_without_a_label(table, rows, schema, reading)
    needs_labels = reading.needs_labels and not reading.words_only
    left_out = unlabelled | totals if needs_labels else totals
    examples = [row for position, row in enumerate(rows) if position not in left_out]
    roles = settled_roles(table, examples, schema, reading)
    note_columns(table, roles, schema, reading)
    _require_documents(table, examples, roles, schema)
    # By content, so that pairs of two files are two groups, wherever the files lie.
    table_id = (
        fingerprints.of_values([str(row[roles[x]]) for x in MINIMAL_PAIR] for _, row in rows)[:8]
        if GOOD in roles
        else ""
    )
    for position, (line, row) in enumerate(rows):
        if position in unlabelled or position in totals:
            row = [None if at == roles["label"] else cell for at, cell in enumerate(row)]
        if position in left_out and (needs_labels or reading.words_only):
            yield from _placeholder(table, (line, row), roles, schema)
            continue
        try:
            pair_group = f"{table_id} {position}" if GOOD in roles else None
            yield from _read_row(table, (line, row), roles, pair_group, schema, reading)
        except BadRow as fault:
            # Where every row gets a vector, a total is read too, unless it lacks a text or a span.
            if position not in totals:
                raise table.error(line, str(fault)) from None
            yield from _placeholder(table, (line, row), roles, schema)


def _placeholder(
    table: Table, row: Row, roles: Mapping[str, int], schema: Schema
) -> list[LabelledText]:
    """A probe's row that is left out keeps its place, since vectors are matched by row number."""
    if schema.for_classifier:
        return []
    line, cells = row
    text = cells[roles["text"]]
    texts = (text if isinstance(text, str) else "",)
    return [LabelledText(texts, (), source=table.source, line=line, is_skipped=True)]


def _require_documents(
    table: Table, rows: Sequence[Row], roles: Mapping[str, int], schema: Schema
) -> None:
    """A row without a document, among rows that have one, could belong to any of them."""
    if "document" not in roles:
        return
    lines = [line for line, cells in rows if is_blank(cells[roles["document"]])]
    if 0 < len(lines) < len(rows):
        cause = "the document is empty, unlike in other rows. Fill it in, or set "
        raise table.error(lines[0], f"{cause}{schema.key}.document={NONE}.")


def _read_row(
    table: Table,
    row: Row,
    roles: Mapping[str, int],
    pair_group: str | None,
    schema: Schema,
    reading: Reading,
) -> Iterator[LabelledText]:
    """A minimal pair gives two texts, which share `pair_group`. Any other row gives one."""
    line, values = row
    cells = {role: cell_text(role, table.names[at], values[at]) for role, at in roles.items()}
    label = values[roles["label"]] if "label" in roles else None
    if schema.for_classifier:
        parsed = _classifier_row(cells, label, reading)
    elif GOOD in roles:
        parsed = _minimal_pair(cells)
    else:
        parsed = [_probe_row(cells, label, reading)]
    split = None
    if "split" in roles:
        split = split_of(cells["split"], table.names[roles["split"]], schema, reading)
    document, genre, group = (
        cells.get(role, "").strip() or None for role in ("document", "genre", "group")
    )
    if "group" in roles and group is None:
        reading.count("no_group", "{n} rows name no group, so each is a unit of its own.")
    group = pair_group or group
    for texts, labels, spans in parsed:
        if table.has_line_ends and not spans:
            texts = tuple(_LINE_END.sub("\n", text) for text in texts)
        is_skipped = labels == (NO_CONSENSUS,) and reading.needs_labels and is_nli(table, roles)
        if is_skipped:
            reading.count("no_consensus", _SKIPPED)
        yield LabelledText(
            texts, labels, spans, document, genre, table.source, line, split, group, is_skipped
        )


def examples_of(rows: Sequence[LabelledText], reading: Reading) -> Iterator[Example]:
    """A split's rows of one text are cut into the same words, so that they share their features."""
    cuts: defaultdict[tuple[str, str | None], set[int]] = defaultdict(set)
    for row in rows:
        cuts[row.texts[0], row.split].update(edge for span in row.spans for edge in span)
    for row in rows:
        if row.spans:
            words, target = _with_spans(row, sorted(cuts[row.texts[0], row.split]), reading)
        else:
            words = tuple(word for text in row.texts for word in text.split())
            target = Target.of_text(len(words), row.labels)
        yield Example(
            words,
            () if row.is_skipped else (target,),
            row.source,
            row.line,
            row.document,
            split=row.split,
            texts=() if row.spans else row.texts,
            group=row.group,
        )


def _with_spans(
    row: LabelledText, cuts: list[int], reading: Reading
) -> tuple[tuple[str, ...], Target]:
    text = row.texts[0]
    words = span_cells.words_of(text, cuts)
    starts, ends = [start for start, _ in words], [end for _, end in words]
    spans = [(bisect_right(ends, start), bisect_left(starts, end)) for start, end in row.spans]
    if any(span_cells.is_inside_a_word(text, edge) for span in row.spans for edge in span):
        message = "{n} rows have a span that starts or ends between two letters, so the word "
        reading.count("cut_words", message + "is cut in two there. Check their offsets.")
    target = Target(spans[0], spans[1] if len(spans) > 1 else None, row.labels)
    return tuple(text[start:end] for start, end in words), target


def _classifier_row(cells: dict[str, str], given: object, reading: Reading) -> list[_Parsed]:
    """As is usual for MNLI, a row without a text or an agreed label is skipped."""
    if isinstance(given, list):
        raise BadRow(f"the label is the list {quoted(given)}. A classifier takes one for each row.")
    label = reading.composed(cells["label"].strip())
    # A closing line break stays, since it is a token of a rendered conversation.
    typed = (cells[role].lstrip().rstrip(" \t") for role in ("text", "text2") if role in cells)
    texts = tuple(map(reading.composed, typed))
    if label == NO_CONSENSUS:
        reading.count("no_consensus", _SKIPPED)
    elif not all(texts):
        reading.count("empty_texts", "{n} rows are skipped, because a text is empty.")
    else:
        return [(texts, (label,), ())]
    return []


def _minimal_pair(cells: dict[str, str]) -> list[_Parsed]:
    for role in MINIMAL_PAIR:
        if not cells[role].strip():
            raise BadRow(f"the {role} text is empty. Fill it in, or remove the row.")
    return [((cells[GOOD],), (GOOD,), ()), ((cells[BAD],), (BAD,), ())]


def _probe_row(cells: dict[str, str], given: object, reading: Reading) -> _Parsed:
    text, label, task = cells["text"], cells.get("label", "").strip(), reading.task
    if not text.strip():
        raise BadRow("the text is empty. Fill it in, or remove the row.")
    if not cells.get("text2", text).strip():
        raise BadRow("the second text is empty. Fill it in, or remove the row.")
    if isinstance(given, list):
        if any(isinstance(part, list) for part in given):
            raise BadRow(f"the label {quoted(given)} holds lists. Give a list of classes.")
        parts = [cell_text("label", "label", part) for part in given]
        if len(set(parts)) < len(parts):
            raise BadRow(
                f"the labels {quoted(given)} repeat, as one-hot vectors and words' tags do. "
                "List each class of the text once, or write the tags as tag columns."
            )
    elif task.label_separator:
        parts = label.split(task.label_separator)
    else:
        parts = [label]
    spans = (span_cells.span_of(text, cells, x, bool(task.inclusive_end)) for x in ("", "2"))
    labels = dict.fromkeys(filter(None, map(str.strip, parts)))
    texts = (text, cells["text2"]) if "text2" in cells else (text,)
    return texts, tuple(labels), tuple(filter(None, spans))
