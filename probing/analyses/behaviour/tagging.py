"""A token classifier: a tag for each word, read at its first piece."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForTokenClassification

from probing.analyses.behaviour.behaviour import Behaviour, Output, UnitCounts
from probing.analyses.behaviour.texts import NAMING_ADVICE
from probing.analyses.downstream.classification import named_outputs, spelled_as
from probing.analyses.downstream.task import Batch
from probing.data.example import Example, Target
from probing.data.formats import tag_schemes
from probing.data.labels import LEAST_SEEN_SHARE
from probing.errors import quoted
from probing.models.placement import Sequences, align_words, place_words
from probing.models.pooled import PieceIds

_OUTSIDE = "O"


@dataclass(frozen=True)
class _Sentence:
    item: int
    windows: list[PieceIds]
    firsts: np.ndarray
    """Each word's first piece, among those of all the windows."""

    @property
    def pieces(self) -> int:
        return sum(map(len, self.windows))


class TokenHead(Behaviour):
    """Chunk tags are compared as chunks, so the head's scheme need not be the file's."""

    head_class = AutoModelForTokenClassification

    def prepare(self) -> None:
        self.labels = named_outputs(self.config, self.setting.options.labels, "behaviour.labels")
        self._scheme: tag_schemes.Scheme | None = None
        self._has_gold = self.setting.options.use_labels and self._match_labels()
        aligned = align_words([example.words for example in self.items], self.aligner, self.notes)
        units = []
        for number, text in enumerate(aligned):
            inputs = Sequences(self.aligner)
            firsts = place_words(text, inputs)[:, 0]
            units.append(_Sentence(number, inputs.sequences, firsts))
        self.units = units

    def _match_labels(self) -> bool:
        targets = [t for example in self.items for t in example.targets if t.labels]
        if not targets:
            return False
        if any(t.whole_text or t.span2 or len(t.labels) > 1 for t in targets) or any(
            map(_has_overlaps, self.items)
        ):
            self.leave_labels("they do not give each word one tag, as the model does")
            return False
        counts = Counter(target.labels[0] for target in targets)
        self.labels = known = spelled_as(self.labels, counts.keys())
        marked = tag_schemes.marked_scheme(Counter(self.labels))
        if marked and not counts.keys() & set(self.labels):
            self._scheme = tag_schemes.Scheme(marked, frozenset({_OUTSIDE}))
            types = sorted(tag_schemes.types(Counter(self.labels))) or ["chunk"]
            self._types = dict(zip(types, known := spelled_as(types, counts.keys()), strict=True))
        unseen = Counter({x: n for x, n in counts.items() if x not in known})
        if unseen.total() > (1 - LEAST_SEEN_SHARE) * counts.total():
            self.leave_labels(
                f"the data has {quoted(sorted(counts), 120)}, but the model's outputs are "
                f"{quoted(self.labels, 120)}",
                f"{NAMING_ADVICE} In CoNLL-U, task.column chooses upos or xpos.",
            )
            return False
        message = "labels are none of the model's, and are scored as misses"
        shown = f"{unseen.total():,} {message}: {quoted(sorted(unseen), 200)}."
        self.notes.add("unseen_labels", shown, unseen.total())
        self._outside = _OUTSIDE if _OUTSIDE in self.labels and _OUTSIDE not in counts else None
        return True

    def expected_outputs(self, unit: _Sentence) -> Sequence[Collection[int] | None]:
        example = self.items[unit.item]
        expected: list[Collection[int] | None] = [None] * len(example.words)
        for target in example.targets:
            if target.labels and target.labels[0] in self.labels:
                for word in range(*target.span1):
                    expected[word] = [self.labels.index(target.labels[0])]
        return expected

    def collate(self, units: Sequence[_Sentence]) -> Batch:
        starts = np.cumsum([0, *(unit.pieces for unit in units)])
        firsts = np.concatenate([x.firsts + at for x, at in zip(units, starts, strict=False)])
        return {
            "inputs": self.inputs([window for unit in units for window in unit.windows]),
            "firsts": torch.from_numpy(firsts),
            "words": [len(unit.firsts) for unit in units],
        }

    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        is_piece = batch["inputs"]["attention_mask"].bool()
        logits = model(**batch["inputs"]).logits[is_piece][batch["firsts"]].float()
        tags = logits.argmax(dim=1).cpu().split(batch["words"])
        return Output(logits.log_softmax(dim=1), [own.tolist() for own in tags])

    def scores(self, units: Sequence[_Sentence], output: Output) -> UnitCounts:
        if not self._has_gold:
            return {}
        rows = map(self._score, (self.items[unit.item] for unit in units), output.answers)
        keys = ("targets", "accuracy", "f1", "f1_wholes")
        return dict(zip(keys, map(list, zip(*rows, strict=True)), strict=False))

    def _score(self, example: Example, answers: Sequence[int]) -> tuple[int, ...]:
        tags, words = [self.labels[answer] for answer in answers], len(example.words)
        gold = {(target.span1, target.labels[0]) for target in example.targets if target.labels}
        if self._scheme is None:
            due = [x and x[1] for x in _by_word(gold, words)]
            pairs = [(a or self._outside, b) for a, b in zip(due, tags, strict=True)]
            return sum(a is not None for a, _ in pairs), sum(a == b for a, b in pairs)
        chunks = self._scheme.chunks(tags)
        found = {(x.span1, self._types.get(x.labels[0], x.labels[0])) for x in chunks}
        right = sum(
            a == b for a, b in zip(*(_by_word(x, words) for x in (gold, found)), strict=True)
        )
        return words, right, 2 * len(gold & found), len(gold) + len(found)

    def shown(self, unit: _Sentence, place: int, answer: int) -> str:
        return f"{self.items[unit.item].words[place]}: {self.labels[answer]}"


def _by_word(chunks: Iterable[Any], words: int) -> list[Any]:
    """For each word in a chunk: whether it is the first, and the chunk's type."""
    tags: list[Any] = [None] * words
    for (start, end), label in chunks:
        tags[start:end] = [(word == start, label) for word in range(start, end)]
    return tags


def _has_overlaps(example: Example) -> bool:
    targets: Sequence[Target] = example.targets
    words = [word for target in targets for word in range(*target.span1)]
    return len(set(words)) < len(words)
