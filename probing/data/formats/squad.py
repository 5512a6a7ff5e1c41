"""Read the questions and answers of a SQuAD v1.1 JSON file."""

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
_TYPE_NAMES = {list: "a list", str: "a string", int: "a whole number"}


class _BadDocument(Exception):
    """Says what is wrong inside the document. `read` adds the name of the file."""


def recognise(file: TextFile) -> bool:
    """Tell whether the file is a JSON object with articles and paragraphs."""
    start = "".join(_allow_long_lines(file).head())
    keys = ("data", "paragraphs")
    return start.lstrip().startswith("{") and all(re.search(rf'"{key}"\s*:', start) for key in keys)


def read(file: TextFile) -> list[Example]:
    """Return every question, with its answers checked against the paragraph."""
    try:
        document = json.loads("\n".join(line for _, line in _allow_long_lines(file).lines()))
    except (ValueError, RecursionError) as error:
        cause = f"this is not one JSON document ({getattr(error, 'msg', 'too large a value')})."
        raise file.error(getattr(error, "lineno", None), f"{cause} {_LAYOUT}") from error
    try:
        questions = list(_questions(document, str(file.path)))
    except _BadDocument as fault:
        raise file.error(None, str(fault)) from None
    if not questions:
        raise file.error(None, f"it holds no questions. {_LAYOUT}")
    return questions


def composed(question: Example, reading: Reading) -> Example:
    """Return the question in Unicode's form NFC, unless an answer cuts a letter from its accent."""
    paragraph = reading.composed(question.paragraph)
    answers = question.answers
    if paragraph != question.paragraph:  # The offsets must count the new paragraph's characters.
        answers = tuple(
            (len(normalize("NFC", question.paragraph[:start])), normalize("NFC", text))
            for start, text in answers
        )
    if not all(paragraph.startswith(text, start) for start, text in answers):
        return question
    text = reading.composed(question.question)
    return Example.from_question(
        str(question.question_id), text, paragraph, answers, question.document, question.source
    )


def _allow_long_lines(file: TextFile) -> TextFile:
    """Return the file with a higher limit on lines, since the official files are one line each."""
    return replace(file, longest_line=limits.JSON_CHARACTERS)


def _field(parent: Any, key: str, expected_type: type, place: str) -> Any:
    """Return `parent[key]` if it has the expected type. `place` names the parent in an error."""
    value = parent.get(key) if isinstance(parent, dict) else None
    if type(value) is float and value.is_integer():  # pandas writes 19 as 19.0.
        value = int(value)
    is_valid = is_text(value) if expected_type is str else type(value) is expected_type
    if not is_valid:
        raise _BadDocument(f"{place} needs '{key}' as {_TYPE_NAMES[expected_type]}. {_LAYOUT}")
    return value


def _questions(document: Any, source: str) -> Iterator[Example]:
    """Yield the questions of each paragraph of each article."""
    for article_number, article in enumerate(_field(document, "data", list, "the document"), 1):
        paragraphs = _field(article, "paragraphs", list, f"article {article_number}")
        title = str(article.get("title") or article_number)
        for paragraph_number, paragraph in enumerate(paragraphs, 1):
            place = f"article {article_number}, paragraph {paragraph_number}"
            context = _field(paragraph, "context", str, place)
            for number, entry in enumerate(_field(paragraph, "qas", list, place), 1):
                text = _field(entry, "question", str, f"{place}, question {number}")
                question_id = str(entry.get("id", f"{article_number}-{paragraph_number}-{number}"))
                answers = _answers(entry, context, f"{place}, question {quoted(question_id)}")
                yield Example.from_question(question_id, text, context, answers, title, source)


def _answers(entry: dict[str, Any], context: str, place: str) -> tuple[tuple[int, str], ...]:
    """Return a question's answers, and refuse one that does not stand at its offset."""
    if entry.get("is_impossible") or entry.get("answers") == []:
        raise _BadDocument(
            f"{place} has no answer, as in SQuAD 2.0. Only SQuAD v1.1 is read, where every answer "
            "is in its context: give a v1.1 file, or remove such questions."
        )
    answers = []
    for answer in _field(entry, "answers", list, place):
        start = _field(answer, "answer_start", int, place)
        text = _field(answer, "text", str, place)
        if not text.strip():
            raise _BadDocument(f"{place} has an empty answer. Give its text, or remove it.")
        if start < 0 or not context.startswith(text, start):
            offset = context.find(text)
            advice = f"It first stands at {offset}" if offset >= 0 else "It is not in the context"
            raise _BadDocument(
                f"{place}: the answer {quoted(text)} is not at its answer_start, {start}, where "
                f"the context has {quoted(context[start : start + len(text)])}. {advice}; "
                "offsets count characters from 0."
            )
        answers.append((start, text))
    return tuple(answers)
