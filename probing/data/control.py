"""The control task of Hewitt and Liang (2019): a random but stable label for each word type."""

import hashlib
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import accumulate

from probing.data.corpus import Corpus
from probing.data.example import Example
from probing.data.splits import Split


def with_random_labels(corpus: Corpus, seed: int) -> Corpus:
    """A target's type is the last word of its first span. Labels keep their training shares."""
    train = corpus.splits["train"].examples
    counts = Counter(tuple(sorted(t.labels)) for example in train for t in example.targets)
    label_sets = sorted(counts)
    ends = list(accumulate(counts[labels] for labels in label_sets))

    @cache
    def labels_of(word: str) -> tuple[str, ...]:
        draw = int.from_bytes(hashlib.sha256(f"{seed} {word}".encode()).digest())
        return label_sets[bisect_right(ends, draw * ends[-1] >> 256)]

    def relabelled(example: Example) -> Example:
        words = example.words
        targets = (replace(t, labels=labels_of(words[t.span1[1] - 1])) for t in example.targets)
        return replace(example, targets=tuple(targets))

    splits = {
        name: Split([relabelled(example) for example in split.examples], split.sentence_of)
        for name, split in corpus.splits.items()
    }
    return replace(corpus, splits=splits, real=corpus)
