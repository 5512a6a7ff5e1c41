"""What the readers of one run's files share."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from probing.data.example import Example, FrameName, Target
from probing.data.task import Task
from probing.errors import quoted
from probing.terminal import Notes

T = TypeVar("T")

_MOST_REMEMBERED = 2**20


@dataclass
class Reading:
    """A run's task, the choices that its first file made, and counts of what was skipped."""

    task: Task
    encoding: str | None = None
    whole_trees: bool = False
    """Whether the arcs of `dependencies` must form trees, as those of a tree task always must."""
    words_only: bool = False
    """Whether only the texts are wanted, so that doubts about labels do not matter."""
    choices: dict[object, Any] = field(default_factory=dict)
    """What was guessed from the training file, which is read first. Dev and test follow it."""
    optional: frozenset[str] = frozenset()
    """The roles whose column a table may lack, even if `task.columns` names it."""
    has_tag_set: bool = False
    """Whether a file's labels are a linguistic tag set, in which `Vp` and `VP` may differ."""
    _layouts: dict[str, None] = field(default_factory=dict)
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def needs_trees(self) -> bool:
        return self.whole_trees or self.task.is_tree

    @property
    def needs_labels(self) -> bool:
        return "label" not in self.optional

    def count(self, kind: str, message: str, times: int = 1) -> None:
        """Count something skipped or substituted. `{n}` in the message becomes the total."""
        self._counts[kind, message] += times

    def adopt(self, other: "Reading", kind: str) -> None:
        """Take over another reading's counts of one kind."""
        self._counts.update({key: n for key, n in other._counts.items() if key[0] == kind})

    def describe(self, layout: str) -> None:
        """Add a format, or the columns that were read, to the run's line on what it read."""
        self._layouts[layout] = None

    def note_read(self, what: str, notes: Notes) -> None:
        """That line."""
        how = f" ({'; '.join(self._layouts)})" if self._layouts else ""
        notes.add("read", f"read {what}{how}.")

    def composed(self, text: str) -> str:
        """Some systems save `é` as two characters, which many tokenizers cut differently."""
        if text.isascii() or unicodedata.is_normalized("NFC", text):
            return text
        self.count("composed", "{n} words, texts or labels are respelled in Unicode's form NFC.")
        return _nfc(text)

    def report(self, notes: Notes) -> None:
        """Turn the counts into notes."""
        for (kind, message), total in self._counts.items():
            notes.add(kind, message.replace("{n}", f"{total:,}"), total)
        self._counts.clear()


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def first_rows(rows: Iterable[object]) -> str:
    """For a refusal that asks the user to settle a guess."""
    shown = [quoted(row, 100) for row in islice((row for row in rows if str(row).strip()), 3)]
    return f"It starts: {' / '.join(shown)}" if shown else "It is empty."


class Interner:
    """Puts examples in Unicode's form NFC, and keeps one copy of their equal parts.

    Words, spans and labels repeat, so millions of targets cost little more than pointers.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._parts: dict[Any, Any] = {}
        self._targets: dict[object, Target] = {}

    def __call__(self, example: Example, row: int | None = None) -> Example:
        if len(self._parts) + len(self._targets) > _MOST_REMEMBERED:
            self._parts, self._targets = {}, {}
        words = tuple(map(self._reading.composed, example.words))
        # A text whose words are respelled has been counted with them.
        composed = self._reading.composed if words == example.words else _nfc
        return Example(
            tuple(map(self._shared, words)),
            tuple(map(self._target, example.targets)),
            example.source if type(example.source) is FrameName else self._shared(example.source),
            example.line,
            self._shared(example.document),
            example.sentence_id,
            example.extra,
            example.split,
            tuple(map(composed, example.texts)),
            example.group and _nfc(example.group),
            example.row if row is None else row,
        )

    def _shared(self, part: T) -> T:
        return self._parts.setdefault(part, part)

    def _target(self, target: Target) -> Target:
        extra = target.extra and ("extra", repr(target.extra))
        key = (target.span1, target.span2, target.labels, extra, target.whole_text)
        if (known := self._targets.get(key)) is None:
            known = self._targets[key] = Target(
                self._shared(target.span1),
                self._shared(target.span2),
                self._shared(tuple(dict.fromkeys(map(self._reading.composed, target.labels)))),
                self._parts.setdefault(extra, target.extra),
                target.whole_text,
            )
        return known
