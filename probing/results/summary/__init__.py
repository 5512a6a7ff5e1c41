"""The short table at the end of a run."""

from pathlib import Path

from probing.results.naming import CAUTIONS, run_name
from probing.results.record import Record
from probing.results.summary import finetune, probes, similarity
from probing.terminal import results


def print_summary(record: Record, folder: Path, was_stored: bool) -> None:
    results.print(f"\n{run_name(record)}", style="bold")
    results.print(f"Corpus: {record['data']['description']}")
    if record["kind"] == "similarity":
        similarity.print_scores(record)
    elif record["kind"] == "finetune":
        finetune.print_scores(record)
    else:
        probes.print_scores(record, folder)
    for note in record["notes"]:
        if note["kind"] in CAUTIONS:
            results.print(f"Caution: {note['message']}", style="yellow")
    if was_stored:
        results.print(
            "This run had finished before, so nothing was computed; force=true repeats it."
        )
    results.print(f"Results: {folder}")
