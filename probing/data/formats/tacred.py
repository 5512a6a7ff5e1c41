"""Read TACRED's JSON: tokens, the first and last token of two entities, and their relation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from probing.data.example import Example, Span, Target, span_fault
from probing.data.formats.trees import unescape
from probing.data.reading import Reading
from probing.data.tables.rows import objects
from probing.data.text_file import TextFile, is_text
from probing.errors import quoted

_OFFSET_KEYS = ("subj_start", "subj_end", "obj_start", "obj_end")
_FEWEST_RECORDS_TO_JUDGE = 10


def recognise(record: Mapping[str, object]) -> bool:
    """Tell whether a JSON object has TACRED's keys."""
    has_tokens = "token" in record or "tokens" in record
    return has_tokens and {"relation", *_OFFSET_KEYS} <= record.keys()


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield an example for each record. As in jiant, span1 is the subject and span2 the object."""
    records = [(number, _check_record(file, number, record)) for number, record in objects(file)]
    inclusive_end = reading.task.inclusive_end
    if inclusive_end is None:
        _require_inclusive_ends(file, [record for _, record in records])
        inclusive_end = True
    for number, record in records:
        subject_span = _entity_span(file, number, record, "subj", inclusive_end)
        object_span = _entity_span(file, number, record, "obj", inclusive_end)
        document = str(record["docid"]) if record.get("docid") is not None else None
        yield Example(
            tuple(map(unescape, record["token"])),
            (Target(subject_span, object_span, (str(record["relation"]),)),),
            str(file.path),
            number,
            document,
            extra={"info": {key: record[key] for key in ("id", "docid") if key in record}},
        )


def _require_inclusive_ends(file: TextFile, records: Sequence[dict[str, Any]]) -> None:
    """Refuse a file whose ends seem to be exclusive, as in some copies of the corpus.

    Most entities are one word, so with inclusive ends some entity ends where it starts.
    """
    has_one_word_entity = any(
        record["subj_start"] == record["subj_end"] or record["obj_start"] == record["obj_end"]
        for record in records
    )
    if len(records) >= _FEWEST_RECORDS_TO_JUDGE and not has_one_word_entity:
        raise file.error(
            None,
            "no entity ends where it starts, so an end may not be the last word, as it is "
            "in TACRED. Set task.inclusive_end=false or true.",
        )


def _entity_span(
    file: TextFile, number: int, record: dict[str, Any], entity: str, inclusive_end: bool
) -> Span:
    """Return the half-open span of the entity `subj` or `obj`."""
    end = record[f"{entity}_end"]
    span = (record[f"{entity}_start"], end + 1 if inclusive_end else end)
    fault = span_fault(span, len(record["token"]))
    if fault:
        taken = "taken" if inclusive_end else "not taken"
        raise file.error(
            number,
            f"{fault} The file's end is {taken} for the last word; task.inclusive_end says which.",
        )
    return span


def _check_record(file: TextFile, number: int, record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with its words under `token` and its offsets as ints, or refuse it."""
    tokens = record.setdefault("token", record.get("tokens"))
    if not (isinstance(tokens, list) and all(map(is_text, tokens))):
        raise file.error(number, f"'token' is {quoted(tokens)}. Give a list of words there.")
    relation = record.get("relation")
    if not ((is_text(relation) and relation) or type(relation) is int):
        raise file.error(number, f"'relation' is {quoted(relation)}. Give its name there.")
    for key in _OFFSET_KEYS:
        value = record.get(key)
        if type(value) is float and value.is_integer():
            record[key] = int(value)
        elif type(value) is not int:
            raise file.error(number, f"'{key}' is {quoted(value)}. Give a word's number, from 0.")
    return record
