"""Read each task's corpus once for the many jobs of a study that use it."""

from collections.abc import Sequence

from probing.data.corpus import Corpus
from probing.data.options import DataOptions
from probing.data.prepared_corpus import prepared_corpus
from probing.data.task import Task
from probing.runs.sweep import Sweep
from probing.terminal import Notes

_MOST_TARGETS_KEPT = 2_000_000  # About a gigabyte.


class CorpusCache:
    """A replacement for `prepared_corpus` that keeps the latest corpora in memory."""

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[Corpus, Notes]] = {}
        self._is_new = Sweep().is_first_to_say

    def __call__(
        self, task: Task, data: DataOptions, notes: Notes, transfer: Sequence[str]
    ) -> Corpus:
        """Return the corpus, and add to `notes` what was noted when it was first read."""
        key = repr((task, data, transfer))
        if key not in self._loaded:
            while self._count_targets() > _MOST_TARGETS_KEPT:
                del self._loaded[next(iter(self._loaded))]  # The oldest goes first.
            corpus_notes = Notes(about=task.label_for(data.train), is_new=self._is_new)
            self._loaded[key] = prepared_corpus(task, data, corpus_notes, transfer), corpus_notes
        corpus, corpus_notes = self._loaded[key]
        notes.entries += corpus_notes.entries
        return corpus

    def _count_targets(self) -> int:
        """Return the number of targets in all the corpora that are held."""
        corpora = [corpus for corpus, _ in self._loaded.values()]
        return sum(split.targets for corpus in corpora for split in corpus.splits.values())
