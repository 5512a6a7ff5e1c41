"""The open parts of MNLI and SQuAD."""

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.formats import labelled_texts, squad
from probing.data.formats.reading import Reading
from probing.data.text_file import TextFile


def taxinli(reading: Reading) -> list[labelled_texts.LabelledText]:
    file = TextFile(fetch(catalog.TAXINLI) / "taxinli10k.tsv")
    return list(labelled_texts.read(file, reading))


def squad_dev() -> list[squad.Question]:
    return squad.read(TextFile(fetch(catalog.SQUAD) / "dev-v1.1.json"))
