"""SQuAD's exact match and F1, by the rules of its official script."""

import re
import string
from collections import Counter
from collections.abc import Iterable

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


def answer_scores(predicted: str, answers: Iterable[str]) -> tuple[float, float]:
    """Return exact match and F1, each against the gold answer that suits it best.

    >>> answer_scores("The Denver  Broncos!", ["denver broncos"])
    (1.0, 1.0)
    >>> answer_scores("Broncos of Denver", ["Panthers", "Denver Broncos"])
    (0.0, 0.8)
    """
    words = _normalised(predicted)
    gold = list(map(_normalised, answers))
    return float(words in gold), max(_f1(words, answer) for answer in gold)


def _normalised(text: str) -> list[str]:
    """Return the words in lower case, without punctuation and articles."""
    return _ARTICLE.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _f1(predicted: list[str], gold: list[str]) -> float:
    """Return the F1 of two bags of words."""
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0
