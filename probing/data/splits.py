"""Sentences, and cutting splits from one file."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from probing.data.example import Example, Span
from probing.errors import ProbingError
from probing.terminal import Notes

_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Split:
    """Records in the order of their file, and the number of the sentence that each belongs to."""

    examples: Sequence[Example]
    sentence_of: Sequence[int]

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        """Records of equal words are one sentence, unless ids or a repeated target part them."""
        latest: dict[object, tuple[int, set[tuple[Span, ...]]]] = {}
        sentence_of = []
        count = 0
        for example in examples:
            key = (example.words, example.document, example.sentence_id)
            spans = {target.spans for target in example.targets}
            if key not in latest or (example.sentence_id is None and spans & latest[key][1]):
                latest[key] = (count, set())
                count += 1
            sentence, seen = latest[key]
            seen |= spans
            sentence_of.append(sentence)
        return cls(examples, sentence_of)

    @property
    def sentences(self) -> int:
        return max(self.sentence_of, default=-1) + 1

    @property
    def targets(self) -> int:
        return sum(len(example.targets) for example in self.examples)

    def first(self, sentences: int) -> Self:
        kept = [
            (e, s) for e, s in zip(self.examples, self.sentence_of, strict=True) if s < sentences
        ]
        return type(self)([example for example, _ in kept], [sentence for _, sentence in kept])


def cut(
    examples: Sequence[Example], held_out: Sequence[str], seed: int, notes: Notes
) -> dict[str, list[Example]]:
    """Take about a tenth for each held-out split, by document where there are enough of them."""
    documents = {example.document for example in examples if example.targets} - {None}
    by_document = len(documents) > len(held_out)
    units: defaultdict[str, list[int]] = defaultdict(list)
    unit_of_text: dict[str, str] = {}
    moved = 0
    for index, example in enumerate(examples):
        # Case apart, a repeated sentence is the same input to an uncased model.
        text = example.letters.casefold()
        own = f"document {example.document}" if by_document and example.document else text
        unit = unit_of_text.setdefault(text, own)
        moved += unit != own
        units[unit].append(index)

    # Named by content, so that the cut outlives a renamed file and a new Python version.
    def rank(unit: str) -> bytes:
        return hashlib.sha256(f"{seed} {examples[units[unit][0]].letters}".encode()).digest()

    size = {
        unit: sum(bool(examples[i].targets) for i in members) for unit, members in units.items()
    }
    waiting = sorted((unit for unit in units if size[unit]), key=rank)
    if len(waiting) <= len(held_out):
        raise ProbingError(
            f"{examples[0].source} has {len(waiting)} different sentences with targets, too few to "
            f"cut {' and '.join(held_out)} from. Add more, or give data.dev= a file of its own."
        )
    waiting += sorted((unit for unit in units if not size[unit]), key=rank)
    split_of = dict.fromkeys(range(len(examples)), "train")
    wanted = _HELD_OUT_SHARE * sum(size.values())
    largest = max(waiting, key=size.__getitem__)
    waiting.remove(largest)
    for position, name in enumerate(held_out):
        spare = sum(size[unit] > 0 for unit in waiting) - (len(held_out) - position - 1)
        taken, chosen = 0, set[str]()
        for unit in waiting:
            if taken >= wanted or len(chosen) >= spare:
                break
            taken += size[unit]
            chosen.add(unit)
            split_of.update(dict.fromkeys(units[unit], name))
        waiting = [unit for unit in waiting if unit not in chosen]

    how = "document" if by_document else "sentence"
    notes.add(
        "cut_splits",
        f"{' and '.join(held_out)} cut from the training data, by {how} (data.seed={seed}).",
    )
    notes.add(
        "repeated_sentences",
        f"{moved:,} records repeat a sentence of an earlier document, and join its split.",
        moved,
    )
    return {
        name: [example for index, example in enumerate(examples) if split_of[index] == name]
        for name in ("train", *held_out)
    }
