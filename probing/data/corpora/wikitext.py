"""Load sentences of Wikipedia from WikiText-2."""

import re
from collections.abc import Iterator

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.reading import Reading
from probing.data.text_file import TextFile

# WikiText writes 1,000 as `1 @,@ 000`.
_ESCAPE = re.compile(r" @([-.,])@ ")
_SENTENCE_END = re.compile(r"(?<= [.?!]) (?=[A-Z<])")


def sentences(reading: Reading) -> Iterator[tuple[str, ...]]:
    """Yield the words of each sentence of the validation file, without its headings.

    A sentence in which WikiText hides a rare word as `<unk>` is left out, since real text has none.
    """
    for _, line in TextFile(fetch(catalog.WIKITEXT) / "valid.txt").lines():
        if line.strip() and not line.startswith(" ="):
            for sentence in _SENTENCE_END.split(_ESCAPE.sub(r"\1", line)):
                if "<unk>" in sentence:
                    message = "{n} sentences of WikiText are left out, because they hold <unk>."
                    reading.count("masked_sentences", message)
                else:
                    yield tuple(sentence.split())
