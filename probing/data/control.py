"""The control task of Hewitt and Liang (2019): a random but stable label for each word type."""

import hashlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import accumulate

from probing.data.corpus import Corpus
from probing.data.example import Example, Target
from probing.data.splits import Split
from probing.errors import quoted
from probing.terminal import Notes


def with_random_labels(corpus: Corpus, seed: int, notes: Notes) -> Corpus:
    """The labels are drawn with their shares in train."""
    train = corpus.splits["train"].examples
    counts = Counter(tuple(sorted(t.labels)) for example in train for t in example.targets)
    label_sets = sorted(counts)
    ends = list(accumulate(counts[labels] for labels in label_sets))

    types = Counter(_type_of(example, t) for example in train for t in example.targets)
    ((commonest, count),) = types.most_common(1)
    if count > ends[-1] / 4:
        message = (
            f"{count / ends[-1]:.0%} of the training targets have the type {quoted(commonest)}"
        )
        notes.add(
            "dominant_type", f"{message}, so the control is easy, and selectivity says little."
        )

    @cache
    def labels_of(word: str) -> tuple[str, ...]:
        draw = int.from_bytes(hashlib.sha256(f"{seed} {word}".encode()).digest())
        return label_sets[bisect_right(ends, draw * ends[-1] >> 256)]

    def relabelled(example: Example) -> Example:
        targets = (replace(t, labels=labels_of(_type_of(example, t))) for t in example.targets)
        return replace(example, targets=tuple(targets))

    def of_splits(splits: Mapping[str, Split]) -> dict[str, Split]:
        return {
            name: replace(split, examples=[relabelled(example) for example in split.examples])
            for name, split in splits.items()
        }

    splits, transfer = of_splits(corpus.splits), of_splits(corpus.transfer)
    return replace(corpus, splits=splits, transfer=transfer, real=corpus)


def _type_of(example: Example, target: Target) -> str:
    """The last word of the first span, punctuation aside: most whole sentences end alike."""
    words = example.words[slice(*target.span1)]
    return next((word for word in reversed(words) if any(map(str.isalnum, word))), words[-1])
