"""SQuAD v1.1 JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unicodedata import normalize

from probing.data import limits
from probing.data.example import Example
from probing.data.reading import Reading
from probing.data.text_file import TextFile, is_text
from probing.errors import quoted

_LAYOUT = "SQuAD v1.1 has data[].paragraphs[].{context, qas[].{id, question, answers}}."
_KINDS = {list: "a list", str: "a string", int: "a whole number"}


class _Fault(Exception):
    pass


def recognise(file: TextFile) -> bool:
    """Whether the file is a JSON object with articles and paragraphs."""
    start = "".join(_whole(file).head())
    keys = ("data", "paragraphs")
    return start.lstrip().startswith("{") and all(re.search(rf'"{k}"\s*:', start) for k in keys)


def read(file: TextFile) -> list[Example]:
    """Every question, with its answers checked against the paragraph."""
    try:
        document = json.loads("\n".join(line for _, line in _whole(file).lines()))
    except (ValueError, RecursionError) as error:
        cause = f"this is not one JSON document ({getattr(error, 'msg', 'too large a value')})."
        raise file.error(getattr(error, "lineno", None), f"{cause} {_LAYOUT}") from error
    try:
        questions = list(_questions(document, str(file.path)))
    except _Fault as fault:
        raise file.error(None, str(fault)) from None
    if not questions:
        raise file.error(None, f"it holds no questions. {_LAYOUT}")
    return questions


def composed(question: Example, reading: Reading) -> Example:
    """In Unicode's form NFC, unless an answer starts or ends inside a letter."""
    context, answers = reading.composed(question.paragraph), question.answers
    if context is not question.paragraph:
        answers = tuple(
            (len(normalize("NFC", question.paragraph[:start])), normalize("NFC", text))
            for start, text in answers
        )
    if not all(context.startswith(text, start) for start, text in answers):
        return question
    text = reading.composed(question.question)
    return Example.from_question(
        str(question.question_id), text, context, answers, question.document, question.source
    )


def _whole(file: TextFile) -> TextFile:
    """The official files are one line each."""
    return replace(file, longest_line=limits.JSON_CHARACTERS)


def _part(holder: Any, key: str, kind: type, place: str) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    if type(value) is float and value.is_integer():  # pandas writes 19 as 19.0.
        value = int(value)
    if not (is_text(value) if kind is str else type(value) is kind):
        raise _Fault(f"{place} needs '{key}' as {_KINDS[kind]}. {_LAYOUT}")
    return value


def _questions(document: Any, source: str) -> Iterator[Example]:
    for number, article in enumerate(_part(document, "data", list, "the document"), 1):
        for at, paragraph in enumerate(_part(article, "paragraphs", list, f"article {number}"), 1):
            place = f"article {number}, paragraph {at}"
            context = _part(paragraph, "context", str, place)
            for index, entry in enumerate(_part(paragraph, "qas", list, place), 1):
                text = _part(entry, "question", str, f"{place}, question {index}")
                name = str(entry.get("id", f"{number}-{at}-{index}"))
                answers = _answers(entry, context, f"{place}, question {quoted(name)}")
                title = str(article.get("title") or number)
                yield Example.from_question(name, text, context, answers, title, source)


def _answers(entry: dict[str, Any], context: str, place: str) -> tuple[tuple[int, str], ...]:
    if entry.get("is_impossible") or entry.get("answers") == []:
        raise _Fault(
            f"{place} has no answer, as in SQuAD 2.0. Only SQuAD v1.1 is read, where every answer "
            "is in its context: give a v1.1 file, or remove such questions."
        )
    answers = []
    for answer in _part(entry, "answers", list, place):
        start, text = _part(answer, "answer_start", int, place), _part(answer, "text", str, place)
        if not text.strip():
            raise _Fault(f"{place} has an empty answer. Give its text, or remove it.")
        if start < 0 or not context.startswith(text, start):
            found = context.find(text)
            advice = f"It first stands at {found}" if found >= 0 else "It is not in the context"
            raise _Fault(
                f"{place}: the answer {quoted(text)} is not at its answer_start, {start}, where "
                f"the context has {quoted(context[start : start + len(text)])}. {advice}; "
                "offsets count characters from 0."
            )
        answers.append((start, text))
    return tuple(answers)
