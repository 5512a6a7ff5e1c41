"""Load SemEval-2010 task 8, with the dev split that jiant cuts from its training file."""

import random

from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.example import Example
from probing.data.formats import semeval
from probing.data.reading import Reading
from probing.data.text_file import TextFile

_JIANT_SEED = 42
_JIANT_TRAIN_SHARE = 0.85


def load(reading: Reading) -> dict[str, list[Example]]:
    """Return the corpus's splits, downloading it if need be."""
    folder = fetch(catalog.SEMEVAL)
    training = TextFile(folder / "SemEval2010_task8_training/TRAIN_FILE.TXT")
    testing = TextFile(folder / "SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT")
    examples = {"train": [], "dev": [], "test": list(semeval.read(testing, reading))}
    rng = random.Random(_JIANT_SEED)
    for example in semeval.read(training, reading):
        split = "train" if rng.random() <= _JIANT_TRAIN_SHARE else "dev"
        examples[split].append(example)
    return examples
