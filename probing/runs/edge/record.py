"""What only an edge probe's record holds."""

from collections.abc import Mapping

from probing.data.corpus import Corpus
from probing.metrics.edge import THRESHOLD, label_scores
from probing.probes.scoring import Scored, Scorer
from probing.results.record import Record
from probing.runs import identity, probe_record
from probing.runs.inputs import RunInputs


def heading(inputs: RunInputs, run_id: str, scorer: Scorer) -> Record:
    corpus, found = inputs.corpus, probe_record.heading("edge", inputs, run_id)
    found["data"] |= {
        "labels": corpus.labels,
        "spans": corpus.spans,
        "multi_label": corpus.multi_label,
    }
    return found | {
        "loss": "softmax" if scorer.softmax else "sigmoid",
        "scoring": {
            "labels": corpus.scored_labels,
            "threshold": None if scorer.softmax else THRESHOLD,
            "chosen_on": "dev",
            "chosen_by": "loss" if scorer.coding else "f1",
        },
        **({"control_of": identity.real_run_id(inputs)} if corpus.real else {}),
    }


def per_label(corpus: Corpus, scored: Mapping[str, Scored]) -> Record:
    return {
        name: {
            label: label_scores(*counts)
            for label, counts in zip(corpus.all_labels, of.counts.by_label.tolist(), strict=True)
        }
        for name, of in scored.items()
    }
