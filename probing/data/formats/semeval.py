"""Read SemEval-2010 task 8: a numbered sentence with <e1> and <e2>, then its relation."""

import re
from collections.abc import Iterator

from probing.data.example import Example, Span, Target
from probing.data.reading import Reading
from probing.data.text_file import TextFile
from probing.errors import quoted

_SENTENCE = re.compile(r"(?P<id>\d{1,18})\s+(?P<text>.+)")
_ENTITY_MARK = re.compile(r"</?e[12]>")
_LABEL = re.compile(r"[^\s<>]+")
_LAYOUT = 'A record is 1<TAB>"The <e1>a</e1> of <e2>b</e2>.", then its relation on the next line.'


def recognise(head: list[str]) -> bool:
    """Tell whether a numbered sentence near the start marks an entity."""
    return any(_SENTENCE.match(line.strip()) and "<e1>" in line for line in head[:20])


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield an example for each sentence, with its two entities as one target."""
    lines = ((number, line.strip()) for number, line in file.lines() if line.strip())
    for number, line in lines:
        if line.lower().startswith("comment"):
            continue
        sentence = _SENTENCE.fullmatch(line)
        if not sentence:
            raise file.error(number, f"{quoted(line)} does not start a record. {_LAYOUT}")
        _, next_line = next(lines, (0, ""))
        label = re.sub(r",\s+", ",", next_line)  # Some copies write (e1, e2) for (e1,e2).
        if not _LABEL.fullmatch(label) or label.lower().startswith("comment:"):
            cause = (
                "no relation follows this sentence (the labelled test set is TEST_FILE_FULL.TXT)."
            )
            raise file.error(number, f"{cause} {_LAYOUT}")
        text = sentence["text"]
        if len(text) > 1 and text[0] + text[-1] in ('""', "“”"):
            text = text[1:-1]
        first = _entity_span(file, number, text, "e1")
        second = _entity_span(file, number, text, "e2")
        yield Example(
            tuple(_ENTITY_MARK.sub("", text).split()),
            (Target(first, second, (label,)),),
            str(file.path),
            number,
            sentence_id=sentence["id"],
            extra={"info": {"id": int(sentence["id"])}},
        )


def _entity_span(file: TextFile, number: int, text: str, name: str) -> Span:
    """Return the span of the entity `e1` or `e2`, widened to whole words, as jiant has it."""
    opening, closing = f"<{name}>", f"</{name}>"
    before, _, rest = text.partition(opening)
    inside, closed, _ = rest.partition(closing)
    before = _ENTITY_MARK.sub("", before)
    inside = _ENTITY_MARK.sub("", inside)
    if text.count(opening) != 1 or text.count(closing) != 1 or not closed or not inside.strip():
        cause = f"the sentence needs one {opening}, some words, then one {closing}."
        raise file.error(number, f"{cause} {_LAYOUT}")
    leading_spaces = len(inside) - len(inside.lstrip())
    through_first_letter = before + inside[: leading_spaces + 1]
    return len(through_first_letter.split()) - 1, len((before + inside).split())
