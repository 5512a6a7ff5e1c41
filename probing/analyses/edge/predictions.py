"""Write a probe's predictions for a split, in jiant's layout."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from probing.data.corpus import Corpus
from probing.data.formats import jiant
from probing.probes.objectives import Numbers, Objective, Scored
from probing.runs import record

_DECIMALS = 6


def write_predictions(
    folder: Path, split: str, corpus: Corpus, objective: Objective, scored: Scored
) -> None:
    """Write each example of a split as a line of JSON, with a prediction in each target.

    An example without targets gets a line too, and each line lists the label names.
    """
    probabilities = scored.probabilities.double().numpy()  # [N, K]
    # Spans with many labels are rounded to keep the file small. The rest keep every digit, since
    # rounding would tie scores that AUROC tells apart.
    if not corpus.texts and probabilities.shape[1] > 2:
        probabilities = probabilities.round(_DECIMALS)
    predicted = scored.predicted.numpy()  # [N, K]

    def prediction_at(row: int) -> record.Record:
        prediction: record.Record
        if isinstance(objective, Numbers):
            prediction = {"value": float(probabilities[row, 0])}
        else:
            labels = [corpus.labels[column] for column in predicted[row].nonzero()[0]]
            prediction = {"proba": probabilities[row].tolist(), "labels": labels}
        if scored.table.fold is not None:
            prediction["fold"] = int(scored.table.fold[row])
        return prediction

    def lines() -> Iterator[record.Record]:
        rows = count()
        for example in corpus.splits[split].examples:
            line = jiant.to_record(example, corpus.multi_label)
            for target in line["targets"]:
                target["preds"] = prediction_at(next(rows))
            yield line | {"preds": {"label_names": corpus.labels}}

    record.write_predictions(folder, split, lines())
