"""Load semantic proto-roles v2, joined to the release of UD English whose words it points at."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example, Span, Target
from probing.data.formats.conllu_rows import read_sentences
from probing.data.reading import Reading
from probing.data.text_file import TextFile

_LEAST_POSITIVE_RATING = 4

_Ratings = defaultdict[str, list[float]]
"""The annotators' ratings of each property that they judged applicable."""
_RatedPairs = dict[tuple[Span, Span], _Ratings]
"""The ratings of each of a sentence's pairs of a predicate and an argument."""


def load(reading: Reading) -> dict[str, list[Example]]:
    """Return the corpus's splits, downloading it if need be."""
    treebank = fetch(catalog.UD_EWT_1_2)
    pairs = _read_ratings(TextFile(fetch(catalog.SPR2) / "protoroles_eng_ud1.2_11082016.tsv"))
    return {
        split: list(_rated_sentences(TextFile(treebank / f"en-ud-{split}.conllu"), pairs, reading))
        for split in ("train", "dev", "test")
    }


def _read_ratings(file: TextFile) -> dict[str, _RatedPairs]:
    """Return the rated pairs of each sentence, by the sentence's id."""
    lines = (line.split("\t") for _, line in file.lines() if line)
    header = next(lines)
    pairs: defaultdict[str, _RatedPairs] = defaultdict(dict)
    for cells in lines:
        row = dict(zip(header, cells, strict=True))
        predicate = (int(row["Pred.Token"]), int(row["Pred.Token"]) + 1)
        argument = (int(row["Arg.Tokens.Begin"]), int(row["Arg.Tokens.End"]) + 1)
        ratings = pairs[row["Sentence.ID"]].setdefault((predicate, argument), defaultdict(list))
        if row["Applicable"] != "no":
            ratings[row["Property"]].append(float(row["Response"]))
    return pairs


def _rated_sentences(
    treebank: TextFile, pairs: dict[str, _RatedPairs], reading: Reading
) -> Iterator[Example]:
    """Yield the treebank's sentences that have rated pairs, with those as targets."""
    for number, sentence in enumerate(read_sentences(treebank), 1):
        sentence_id = f"{treebank.path.name} {number}"
        rated = sorted(pairs.get(sentence_id, {}).items())
        targets = tuple(Target(*spans, _labels(ratings)) for spans, ratings in rated if ratings)
        message = "{n} SPR2 pairs are left out: no property was judged applicable to them."
        reading.count("nothing_applicable", message, len(rated) - len(targets))
        if targets:
            line = sentence.words[0].line
            yield Example(sentence.forms, targets, str(treebank.path), line, None, sentence_id)


def _labels(ratings: _Ratings) -> tuple[str, ...]:
    """Return the properties with a mean rating of 4 or more, which is jiant's rule.

    A missing rating is NaN, which leaves its property off.
    """
    positive = (name for name, values in ratings.items() if fmean(values) >= _LEAST_POSITIVE_RATING)
    return tuple(sorted(positive))
