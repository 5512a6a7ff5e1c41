"""Load the openly licensed parts of MNLI and SQuAD."""

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example
from probing.data.formats import squad
from probing.data.reading import Reading
from probing.data.tables.examples import read_texts
from probing.data.text_file import TextFile


def taxinli(reading: Reading) -> list[Example]:
    """Return TaxiNLI's pairs, with their MNLI labels."""
    file = TextFile(fetch(catalog.TAXINLI) / "taxinli10k.tsv")
    return read_texts(file, reading)


def squad_dev() -> list[Example]:
    """Return the questions of SQuAD's dev set."""
    return squad.read(TextFile(fetch(catalog.SQUAD) / "dev-v1.1.json"))
