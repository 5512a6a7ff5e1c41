"""The open corpora of whole texts: reviews and NLI pairs with their edits, and minimal pairs."""

from dataclasses import replace
from pathlib import Path

from probing.data import stratify
from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example
from probing.data.files import read_examples
from probing.data.reading import Reading
from probing.data.task import PARADIGMS, Columns, Task
from probing.data.units import find_units

_SPLITS = ("train", "dev", "test")
_BLIMP_SHARES, _BLIMP_SEED = (3, 1, 1), 0


def load_sentiment(reading: Reading) -> dict[str, list[Example]]:
    """A review and its edit are one group."""
    folder = fetch(catalog.COUNTERFACTUAL, ("sentiment/",)) / "sentiment"
    columns = Columns(text="Text", label="Sentiment", group="batch_id", quoted=True)
    return {name: _read(folder / f"{name}_paired.tsv", columns, reading) for name in _SPLITS}


def load_nli(reading: Reading) -> dict[str, list[Example]]:
    """The files do not say which pairs are edits of one original, so there are no groups."""
    folder = fetch(catalog.COUNTERFACTUAL, ("nli/",)) / "nli"
    return {name: _read(folder / f"{name}.tsv", Columns(quoted=True), reading) for name in _SPLITS}


def load_blimp(reading: Reading) -> dict[str, list[Example]]:
    """Each paradigm is cut by itself, so a pair has one split, alone or among all paradigms."""
    paradigm = reading.task.paradigm
    files = tuple(f"{x}.jsonl" for x in PARADIGMS if paradigm in (x, "all", None))
    folder = fetch(catalog.BLIMP, files)
    placed = []
    for number, file in enumerate(files):
        examples = _read(folder / file, Columns(), reading)
        ordered = stratify.ordered(examples, find_units(examples).members, None, _BLIMP_SEED)
        for name, part in zip(_SPLITS, stratify.share_out(ordered, _BLIMP_SHARES), strict=True):
            indices = sorted(index for component in part for index in component.records)
            placed += [((at // 2, number, at), name, examples[x]) for at, x in enumerate(indices)]
    # The paradigms take turns, so that data.limit keeps some of each.
    placed.sort(key=lambda entry: entry[0])
    return {name: [example for _, own, example in placed if own == name] for name in _SPLITS}


def _read(path: Path, columns: Columns, reading: Reading) -> list[Example]:
    """The user's `task.columns` are for the user's files, and the layout here needs no notes."""
    own = Reading(Task(format="table", columns=columns))
    examples = [replace(example, row=None) for example in read_examples(path, own)]
    reading.adopt(own, "composed")
    return examples
