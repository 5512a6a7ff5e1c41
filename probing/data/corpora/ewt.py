"""UD English-EWT, and PropBank's roles joined to its words."""

from collections.abc import Iterator

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example
from probing.data.formats import brackets, conllu
from probing.data.reading import Reading
from probing.data.text_file import TextFile

_FIRST_ROLE_COLUMN = 8

Rows = list[tuple[int, list[str]]]


def _treebank() -> dict[str, TextFile]:
    folder = fetch(catalog.UD_EWT)
    return {s: TextFile(folder / f"en_ewt-ud-{s}.conllu") for s in ("train", "dev", "test")}


def load_treebank(reading: Reading) -> dict[str, list[Example]]:
    """EWT's splits."""
    return {name: list(conllu.read(file, reading)) for name, file in _treebank().items()}


def dev_sentences() -> Iterator[tuple[str, ...]]:
    """Their words alone."""
    return (sentence.forms for sentence in conllu.read_sentences(_treebank()["dev"]))


def load_propbank(reading: Reading) -> dict[str, list[Example]]:
    """EWT's splits, with a record for each predicate."""
    treebank, folder = _treebank(), fetch(catalog.PROPBANK)
    skeletons = {
        f"{path.parent.parent.name}-{path.name.removesuffix('.xml.gold_skel')}": TextFile(path)
        for path in (folder / file.path for file in catalog.PROPBANK.files())
        if path.suffix == ".gold_skel"
    }
    return {name: list(_join(file, skeletons, reading)) for name, file in treebank.items()}


def _join(
    treebank: TextFile, skeletons: dict[str, TextFile], reading: Reading
) -> Iterator[Example]:
    """PropBank masks its words. UD's sentence `<genre>-<document>-<n>` is its sentence n - 1."""
    current, sentences = None, dict[int, Rows]()
    for sentence in conllu.read_sentences(treebank):
        document, _, number = str(sentence.sent_id).rpartition("-")
        if document != current:
            current = document
            sentences = _sentences(skeletons[document]) if document in skeletons else {}
        rows = sentences.get(int(number) - 1)
        if rows is None:
            reading.count("not_in_propbank", "{n} EWT sentences are left out: PropBank lacks them.")
        elif len(rows) != len(sentence.words):
            message = "{n} EWT sentences are left out: PropBank cuts them into other words."
            reading.count("length_differs", message)
        else:
            file = skeletons[document]
            columns = range(_FIRST_ROLE_COLUMN, len(rows[0][1]))
            records = [brackets.role_targets(file, [(n, c[at]) for n, c in rows]) for at in columns]
            for targets in records or [()]:
                yield Example(
                    sentence.forms, targets, str(file.path), rows[0][0], document, sentence.sent_id
                )


def _sentences(file: TextFile) -> dict[int, Rows]:
    blocks = ([(number, line.split()) for number, line in block] for block in file.blocks())
    return {int(rows[0][1][1]): rows for rows in blocks}
