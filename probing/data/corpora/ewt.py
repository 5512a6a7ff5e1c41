"""Load UD English-EWT, and join PropBank's semantic roles to its words."""

from collections.abc import Iterator

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example, Target
from probing.data.formats import brackets, conllu
from probing.data.formats.conllu_rows import read_sentences
from probing.data.reading import Reading
from probing.data.text_file import TextFile

_SPLITS = ("train", "dev", "test")
_SENTENCE_NUMBER_COLUMN = 1
_FIRST_ROLE_COLUMN = 8

_Rows = list[tuple[int, list[str]]]
"""The line number and the cells of each word of a PropBank sentence."""


def load_treebank(reading: Reading) -> dict[str, list[Example]]:
    """Return EWT's splits, with the task's tags or arcs as targets."""
    return {split: list(conllu.read(file, reading)) for split, file in _treebank_files().items()}


def dev_sentences() -> Iterator[tuple[str, ...]]:
    """Return the words of each sentence of EWT's dev split."""
    return (sentence.forms for sentence in read_sentences(_treebank_files()["dev"]))


def load_propbank(reading: Reading) -> dict[str, list[Example]]:
    """Return EWT's splits, with an example for each predicate that PropBank annotates."""
    treebank = _treebank_files()
    folder = fetch(catalog.PROPBANK)
    skeletons = {}
    for file in catalog.PROPBANK.files():
        path = folder / file.path
        if path.suffix == ".gold_skel":
            genre = path.parent.parent.name
            skeletons[f"{genre}-{path.name.removesuffix('.xml.gold_skel')}"] = TextFile(path)
    return {split: list(_join_roles(file, skeletons, reading)) for split, file in treebank.items()}


def _treebank_files() -> dict[str, TextFile]:
    """Return the file of each split, downloading it if need be."""
    folder = fetch(catalog.UD_EWT)
    return {split: TextFile(folder / f"en_ewt-ud-{split}.conllu") for split in _SPLITS}


def _join_roles(
    treebank: TextFile, skeletons: dict[str, TextFile], reading: Reading
) -> Iterator[Example]:
    """Yield the treebank's words with the roles of PropBank's skeleton files, which mask theirs.

    UD's sentence `<genre>-<document>-<n>` is sentence n - 1 of that document in PropBank.
    """
    loaded_document = None
    rows_by_number: dict[int, _Rows] = {}
    for sentence in read_sentences(treebank):
        document, _, number = str(sentence.sent_id).rpartition("-")
        if document != loaded_document:
            loaded_document = document
            rows_by_number = _read_skeleton(skeletons[document]) if document in skeletons else {}
        rows = rows_by_number.get(int(number) - 1)
        if rows is None:
            reading.count("not_in_propbank", "{n} EWT sentences are left out: PropBank lacks them.")
        elif len(rows) != len(sentence.words):
            message = "{n} EWT sentences are left out: PropBank cuts them into other words."
            reading.count("length_differs", message)
        else:
            file = skeletons[document]
            source = str(file.path)
            line, _ = rows[0]
            for targets in _targets_by_predicate(file, rows):
                yield Example(sentence.forms, targets, source, line, document, sentence.sent_id)


def _read_skeleton(file: TextFile) -> dict[int, _Rows]:
    """Return the rows of each of a document's sentences, by the sentence's number."""
    sentences = {}
    for block in file.blocks():
        rows = [(number, line.split()) for number, line in block]
        _, first_cells = rows[0]
        sentences[int(first_cells[_SENTENCE_NUMBER_COLUMN])] = rows
    return sentences


def _targets_by_predicate(file: TextFile, rows: _Rows) -> list[tuple[Target, ...]]:
    """Return the arguments of each predicate. A sentence without any gives one empty tuple."""
    _, first_cells = rows[0]
    targets = []
    for position in range(_FIRST_ROLE_COLUMN, len(first_cells)):
        column = [(line, cells[position]) for line, cells in rows]
        targets.append(brackets.role_targets(file, column))
    return targets or [()]
