"""Load the open corpora of whole texts: edited reviews, edited NLI pairs, and minimal pairs."""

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
_BLIMP_SHARES = (3, 1, 1)
_BLIMP_SEED = 0


def load_sentiment(reading: Reading) -> dict[str, list[Example]]:
    """Return the splits of IMDb reviews, in which a review and its edit are one group."""
    folder = fetch(catalog.COUNTERFACTUAL, ("sentiment/",)) / "sentiment"
    columns = Columns(text="Text", label="Sentiment", group="batch_id", quoted=True)
    return {name: _read_table(folder / f"{name}_paired.tsv", columns, reading) for name in _SPLITS}


def load_nli(reading: Reading) -> dict[str, list[Example]]:
    """Return the splits of SNLI pairs and their edits.

    The files do not say which pairs are edits of one original, so there are no groups.
    """
    folder = fetch(catalog.COUNTERFACTUAL, ("nli/",)) / "nli"
    columns = Columns(quoted=True)
    return {name: _read_table(folder / f"{name}.tsv", columns, reading) for name in _SPLITS}


def load_blimp(reading: Reading) -> dict[str, list[Example]]:
    """Return the splits of the task's BLiMP paradigm, or of all of them.

    Each paradigm is cut by itself, so a pair is in the same split alone as among all paradigms.
    """
    wanted = reading.task.paradigm
    files = tuple(
        f"{paradigm}.jsonl" for paradigm in PARADIGMS if wanted in (paradigm, "all", None)
    )
    folder = fetch(catalog.BLIMP, files)
    numbered: dict[str, list[tuple[int, Example]]] = {name: [] for name in _SPLITS}
    for file in files:
        examples = _read_table(folder / file, Columns(), reading)
        units = stratify.ordered(examples, find_units(examples).members, None, _BLIMP_SEED)
        for name, part in zip(_SPLITS, stratify.share_out(units, _BLIMP_SHARES), strict=True):
            indices = sorted(index for unit in part for index in unit.examples)
            for position, index in enumerate(indices):
                pair_number = position // 2
                numbered[name].append((pair_number, examples[index]))
    # The paradigms take turns, a pair at a time, so that data.limit keeps some of each.
    splits = {}
    for name, entries in numbered.items():
        splits[name] = [example for _, example in sorted(entries, key=lambda entry: entry[0])]
    return splits


def _read_table(path: Path, columns: Columns, reading: Reading) -> list[Example]:
    """Read one of the corpus's tables, whose columns are known.

    It gets a Reading of its own, because the user's `task.columns` are for the user's files, and
    the layout here needs no notes.
    """
    table_reading = Reading(Task(format="table", columns=columns))
    examples = [replace(example, row=None) for example in read_examples(path, table_reading)]
    reading.adopt(table_reading, "composed")
    return examples
