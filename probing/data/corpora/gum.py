"""Load GUM's trees, typed mentions and OntoNotes-style coreference, in its six open genres."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example, Target
from probing.data.formats import brackets, trees
from probing.data.reading import Reading
from probing.data.text_file import TextFile

_MENTION_FOLDERS = {"entities": "coref/gum/conll/", "coref": "coref/ontogum/conll/"}


def load(reading: Reading) -> dict[str, list[Example]]:
    """Return the corpus's splits with the task's targets, downloading it if need be."""
    mention_folder = _MENTION_FOLDERS.get(reading.task.name)
    prefixes = ["splits.md", "const/"]
    if mention_folder:
        prefixes.append(mention_folder)
    folder = fetch(catalog.GUM, tuple(prefixes))
    split_by_document = _read_splits(folder / "splits.md")
    examples: dict[str, list[Example]] = {"train": [], "dev": [], "test": []}
    for file in catalog.GUM.files():
        path = PurePosixPath(file.path)
        if path.suffix != ".ptb":
            continue
        document = path.stem
        parsed = trees.read(TextFile(folder / path), reading)
        sentences = [replace(sentence, document=document) for sentence in parsed]
        if mention_folder:
            mention_file = TextFile(folder / mention_folder / f"{document}.conll")
            sentences = list(_with_mentions(sentences, mention_file, reading))
        examples[split_by_document[document]] += sentences
    return examples


def _read_splits(path: Path) -> dict[str, str]:
    """Return each document's split, from a Markdown file with a list under each split's heading."""
    split_by_document = {}
    split = ""
    for _, line in TextFile(path).lines():
        if line.startswith("## "):
            split = line.split()[1]
        elif line.strip().startswith("* "):
            split_by_document[line.split()[1]] = split
    return split_by_document


def _with_mentions(sentences: list[Example], file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield a document's sentences with their entities, or their pairs of mentions, as targets.

    The file of mentions has no sentence breaks, so those come from the trees.
    """
    lines = ((number, line) for number, line in file.lines() if line and not line.startswith("#"))
    column = [(number, line.split("\t")[-1]) for number, line in lines]
    lengths = [len(sentence.words) for sentence in sentences]
    by_sentence, crossing = brackets.group_by_sentence(brackets.mentions(file, column), lengths)
    if crossing or len(column) != sum(lengths):
        raise file.error(None, "its words do not line up with the document's trees.")
    for sentence, spans in zip(sentences, by_sentence, strict=True):
        if reading.task.name == "coref":
            targets = tuple(brackets.mention_pairs(file, column[0][0], spans))
        else:  # A chain's name starts with the type of its entity, as in `person-3`.
            targets = tuple(Target(span, None, (chain.split("-")[0],)) for span, chain in spans)
        yield replace(sentence, targets=targets)
