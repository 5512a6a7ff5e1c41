"""What every example goes through once it is read: one spelling, and one copy of equal parts."""

from typing import Any, TypeVar

from probing.data.example import Example, Target
from probing.data.formats.reading import Reading

T = TypeVar("T")

_MOST_REMEMBERED = 2**20


class Tidier:
    """Words, spans and labels repeat, so millions of targets cost little more than pointers."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._parts: dict[Any, Any] = {}
        self._targets: dict[object, Target] = {}

    def __call__(self, example: Example) -> Example:
        if len(self._parts) + len(self._targets) > _MOST_REMEMBERED:
            self._parts, self._targets = {}, {}
        words = map(self._reading.composed, example.words)
        return Example(
            tuple(map(self._shared, words)),
            tuple(map(self._target, example.targets)),
            self._shared(example.source),
            example.line,
            self._shared(example.document),
            example.sentence_id,
            example.extra,
        )

    def _shared(self, part: T) -> T:
        return self._parts.setdefault(part, part)

    def _target(self, target: Target) -> Target:
        extra = target.extra and ("extra", repr(target.extra))
        key = (target.span1, target.span2, target.labels, extra)
        if (known := self._targets.get(key)) is None:
            known = self._targets[key] = Target(
                self._shared(target.span1),
                self._shared(target.span2),
                self._shared(tuple(dict.fromkeys(map(self._reading.composed, target.labels)))),
                self._parts.setdefault(extra, target.extra),
            )
        return known
