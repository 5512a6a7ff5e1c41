"""An edge probe's predictions, and its counts for each sentence."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import torch

from probing.data.batches import TargetTable
from probing.data.corpus import Corpus
from probing.data.formats import jiant
from probing.probes.scoring import Scored
from probing.results import beside
from probing.results.record import Record

_DECIMALS = 6


def counter(corpus: Corpus, tables: Mapping[str, TargetTable]) -> Callable[[str, Scored], Record]:
    def counts(split: str, scored: Scored) -> Record:
        sentence = torch.from_numpy(tables[split].sentence)
        return scored.counts.by_sentence(sentence, corpus.splits[split].sentences)

    return counts


def write_predictions(folder: Path, split: str, corpus: Corpus, scored: Scored) -> None:
    """jiant's layout, with the label names added, and a line also for a record without targets."""
    rows = zip(scored.probabilities.numpy(), scored.predicted.numpy(), strict=True)

    def lines() -> Iterator[Record]:
        for example in corpus.splits[split].examples:
            line = jiant.to_record(example, corpus.multi_label)
            for target, (probabilities, predicted) in zip(line["targets"], rows, strict=False):
                target["preds"] = {
                    "proba": probabilities.astype(float).round(_DECIMALS).tolist(),
                    "labels": [corpus.labels[index] for index in predicted.nonzero()[0]],
                }
            yield line | {"preds": {"label_names": corpus.labels}}

    beside.write_predictions(folder, split, lines())
