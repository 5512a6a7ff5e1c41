"""What the readers of one run's files share."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field

from probing.data.task import Task
from probing.terminal import Notes


@dataclass
class Reading:
    task: Task
    encoding: str | None = None
    pos_column: str | None = None
    """Chosen by the first CoNLL-U file, so that all splits use one tag set."""
    whole_trees: bool = False
    """Whether the arcs of `dependencies` must form trees, as those of a tree task always must."""
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def needs_trees(self) -> bool:
        return self.whole_trees or self.task.is_tree

    def count(self, kind: str, message: str, times: int = 1) -> None:
        """Count something skipped or substituted. `{n}` in the message becomes the total."""
        self._counts[kind, message] += times

    def composed(self, text: str) -> str:
        """Some systems save `é` as two characters, which many tokenizers cut differently."""
        if text.isascii() or unicodedata.is_normalized("NFC", text):
            return text
        self.count("composed", "{n} words, texts or labels are respelled in Unicode's form NFC.")
        return unicodedata.normalize("NFC", text)

    def report(self, notes: Notes) -> None:
        for (kind, message), total in self._counts.items():
            notes.add(kind, message.replace("{n}", f"{total:,}"), total)
        self._counts.clear()
