"""jiant's edge-probing JSONL: one object a line, with `text` and `targets`."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

from probing.data.example import Example, Span, Target, span_fault
from probing.data.reading import Reading
from probing.data.tables.columns import NONE
from probing.data.tables.split_column import SPLIT_NAMES
from probing.data.task import Task
from probing.data.text_file import LONE_SURROGATE, TextFile
from probing.errors import quoted

_RECORD_KEYS = ("text", "targets", "preds")
_TARGET_KEYS = ("span1", "span2", "label", "preds")
_CONTINUATION_PIECE = re.compile(r"##\w|\S+</w>$")
_SPLIT_KEY = re.compile(r'"split"\s*:\s*"(train|dev|test)"')
_SHAPE = '{"text": "a b", "targets": [{"span1": [0, 1], "label": "X"}]}'


class _BadRecord(Exception):
    pass


def recognise(head: list[str]) -> bool:
    """Whether the file starts with a JSON object."""
    start = "".join(line.strip() for line in head[:3])
    return bool(re.match(r"""\[?\s*\{\s*(["']\w[^"']*["']\s*:|\}|$)""", start))


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Read an example from each line, in the split that its `info.split` gives, if any."""
    examples = _examples(file, reading)
    if reading.task.columns.split == NONE or not _has_several_splits(file):
        return examples
    message = "the records' info.split is taken for their split. If it is not meant so, set "
    reading.count("split_column_found", f"{message}task.columns.split={NONE}.")
    return (replace(example, split=_split_in_info(example)) for example in examples)


def _has_several_splits(file: TextFile) -> bool:
    """A file that says the same in every record is one split, whatever it is used for."""
    if not any(_SPLIT_KEY.search(line) for line in file.head()):
        return False
    names = {name for _, line in file.lines() for name in _SPLIT_KEY.findall(line)}
    return len(names) > 1


def _split_in_info(example: Example) -> str | None:
    info = (example.extra or {}).get("info")
    return SPLIT_NAMES.get(str(info.get("split"))) if isinstance(info, dict) else None


def _examples(file: TextFile, reading: Reading) -> Iterator[Example]:
    if ".retokenized." in file.path.name:
        original = file.path.with_name(file.path.name.split(".retokenized.")[0])
        cause = f"this file holds word pieces, which must not be tokenised again. Use {original}."
        raise file.error(None, cause)
    words = pieces = 0
    for number, line in file.lines():
        if line.strip():
            try:
                record = _parse(line)
                example = _example(record, str(file.path), number, reading.task)
            except _BadRecord as fault:
                raise file.error(number, str(fault)) from None
            reading.count(
                "no_targets_key", "{n} records have no key 'targets'.", "targets" not in record
            )
            words += len(example.words)
            if "##" in line or "</w>" in line:
                pieces += sum(bool(_CONTINUATION_PIECE.match(word)) for word in example.words)
            yield example
    if pieces >= 3 and pieces > words / 50 and not reading.task.allow_word_pieces:
        override = (
            "" if reading.words_only else " If they are words, set task.allow_word_pieces=true."
        )
        raise file.error(
            None,
            f"{pieces:,} of its words look like word pieces ('##ing'), which must not be tokenised "
            f"again. Use the file that it was retokenized from.{override}",
        )


def to_record(example: Example, multi_label: bool) -> dict[str, Any]:
    """The example as jiant reads it. jiant splits on spaces, so a spaced word becomes several."""
    tokens = [word.split() or ["\ufffd"] for word in example.words]
    starts = [0, *accumulate(map(len, tokens))]
    targets = []
    for target in example.targets:
        spans = {f"span{n}": [starts[a], starts[b]] for n, (a, b) in enumerate(target.spans, 1)}
        label = list(target.labels) if multi_label else target.labels[0]
        targets.append({**spans, "label": label, **(target.extra or {})})
    extra = example.extra
    if extra is None:  # Otherwise the record is written back as it came.
        known = {
            "document_id": example.document,
            "sentence_id": example.sentence_id,
            "texts": list(example.texts) if example.has_own_spelling else None,
            "group": example.group,
            "row": example.row,
        }
        extra = {"info": {key: value for key, value in known.items() if value is not None}}
    return {"text": " ".join(t for word in tokens for t in word), "targets": targets, **extra}


def _parse(line: str) -> dict[str, Any]:
    if line.strip() in ("[", "{") or line.lstrip().startswith("[{"):
        raise _BadRecord(
            f"this is one JSON document, not JSONL. Put one object on each line: {_SHAPE}"
        )
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"broken JSON ({error.msg}, column {error.colno})."
        raise _BadRecord(f"{cause} Each line must be one whole object: {_SHAPE}") from None
    except (RecursionError, ValueError):
        raise _BadRecord(
            f"the JSON is nested too deep, or too large. A record is: {_SHAPE}"
        ) from None
    if not isinstance(record, dict):
        raise _BadRecord(f"this is not a JSON object. Each line must be one object: {_SHAPE}")
    return record


def _example(record: dict[str, Any], source: str, line: int, task: Task) -> Example:
    text, targets = record.get("text"), record.get("targets")
    if not isinstance(text, str):
        raise _BadRecord(f"the record has no string under 'text'. A record is: {_SHAPE}")
    if targets is not None and not isinstance(targets, list):
        raise _BadRecord(f"'targets' is not a list. A record is: {_SHAPE}")
    words = tuple(_whole_characters(text).split())
    info = record["info"] if isinstance(record.get("info"), dict) else {}
    document = info.get("document_id", info.get("docid"))
    sentence_id = info.get("sentence_id")
    return Example(
        words,
        tuple(_target(target, len(words), task) for target in targets or ()),
        source,
        line,
        document=None if document is None else str(document),
        sentence_id=None if sentence_id is None else str(sentence_id),
        extra={key: value for key, value in record.items() if key not in _RECORD_KEYS},
    )


def _target(target: Any, length: int, task: Task) -> Target:
    if not isinstance(target, dict) or "span1" not in target or "label" not in target:
        raise _BadRecord(f"the target {quoted(target)} needs 'span1' and 'label', as in {_SHAPE}")
    labels = target["label"] if isinstance(target["label"], list) else [target["label"]]
    # What is no number is refused later, as in every format.
    if not task.is_regression and not all(type(x) in (str, int) and x != "" for x in labels):
        is_number = type(target["label"]) is float
        raise _BadRecord(
            f"the label {quoted(target['label'])} is not a string or a list of strings. "
            "Write it in quotes; for no label, write []."
            + " For real numbers, set task.objective=regression."
            * is_number
        )
    if task.is_regression and len(labels) > 1:
        raise _BadRecord(f"the label {quoted(labels)} is a list. Give each target one number.")
    # As in jiant, the task decides whether span2 is read.
    reads_span2 = task.spans != 1 and target.get("span2") is not None
    return Target(
        _span(target["span1"], length),
        _span(target["span2"], length) if reads_span2 else None,
        tuple(dict.fromkeys(_whole_characters(str(label)) for label in labels)),
        {key: value for key, value in target.items() if key not in _TARGET_KEYS} or None,
    )


def _span(value: Any, length: int) -> Span:
    if not (isinstance(value, list) and len(value) == 2 and all(map(_is_whole, value))):
        raise _BadRecord(f"the span {quoted(value)} is not two whole numbers, such as [0, 1].")
    span = int(value[0]), int(value[1])
    if fault := span_fault(span, length):
        raise _BadRecord(fault)
    return span


def _is_whole(number: Any) -> bool:
    return type(number) is int or (type(number) is float and number.is_integer())


def _whole_characters(text: str) -> str:
    if not text.isascii() and (found := LONE_SURROGATE.search(text)):
        raise _BadRecord(f"{found[0]!a} is half of a character. Complete it or remove it.")
    return text
