"""Read each task's corpus once for the many jobs that use it."""

from probing.data.corpus import Corpus
from probing.data.options import DataOptions
from probing.data.sources import load_corpus
from probing.data.task import Task
from probing.terminal import Notes

_MOST_TARGETS_KEPT = 2_000_000  # About a gigabyte.


class Corpora:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[Corpus, Notes]] = {}

    def __call__(self, task: Task, data: DataOptions, notes: Notes) -> Corpus:
        key = repr((task, data))
        if key not in self._kept:
            while self._targets() > _MOST_TARGETS_KEPT:
                del self._kept[next(iter(self._kept))]
            said = Notes()
            self._kept[key] = load_corpus(task, data, said), said
        corpus, said = self._kept[key]
        notes.entries += said.entries
        return corpus

    def _targets(self) -> int:
        return sum(s.targets for corpus, _ in self._kept.values() for s in corpus.splits.values())
