"""The summary of a fine-tuning run."""

import shlex

from probing.results.naming import MEASURES
from probing.results.record import Record
from probing.terminal import print_table, results, shown_score

_NAMES = MEASURES | {"las_universal": "LAS without subtypes"}


def print_scores(record: Record) -> None:
    rows = []
    for split, scores in record["metrics"].items():
        baseline, targets = record["baseline"][split], f"{record['data']['targets'][split]:,}"
        for key, score in scores.items():
            trivial = shown_score(baseline[key]) if key in baseline else "-"
            rows.append([split, _NAMES[key], shown_score(score), trivial, targets])
    print_table(["split", "score", "model", "baseline", "targets"], rows)
    results.print(f"The baseline: {record['baseline_rule']}.")
    if not record["config"]["eval_only"]:
        override = shlex.quote(f'model.path="{record["checkpoint"]}"')
        results.print(f"To probe the model: python -m probing.train {override}")
