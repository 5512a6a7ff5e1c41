"""The short table at the end of a run."""

from pathlib import Path

from probing.errors import quoted
from probing.results.record import Record
from probing.terminal import print_table, results

# These change what a score means, so they stand beside it too.
_CAVEATS = ("hit_step_cap", "unplaced_targets", "no_test")


def run_name(record: Record) -> str:
    config = record["config"]
    probe, control = config["probe"], config["control"]["name"]
    mode = f"layer {probe['layer']}" if probe["mode"] == "layer" else probe["mode"]
    parts = [config["task"]["name"], config["model"]["label"], mode]
    parts += [control] if control != "none" else []
    return " / ".join([*parts, f"seed {config['seed']}"])


def print_summary(record: Record, folder: Path, corpus: str, was_stored: bool) -> None:
    results.print(f"\n{run_name(record)}", style="bold")
    results.print(f"Corpus: {corpus}")
    labels, scored = list(record["per_label"]["dev"]), record["scoring"]["labels"]
    columns = {"f1": "F1", "precision": "precision", "recall": "recall", "accuracy": "accuracy"}
    if len(scored) < len(labels):
        columns["f1_all_labels"] = "F1, all labels"
    print_table(
        ["split", *columns.values(), "targets"],
        [
            [
                split,
                *(f"{scores[key]:.4f}" for key in columns),
                f"{record['data']['targets'][split]:,}",
            ]
            for split, scores in record["metrics"].items()
        ],
    )
    if left_out := [label for label in labels if label not in scored]:
        results.print(
            f"F1 covers {len(scored)} of {len(labels)} labels, not {quoted(left_out, 70)}"
        )
    if "mix" in record:
        weights = " ".join(f"{weight:.2f}" for weight in record["mix"]["weights"])
        results.print(f"Mixing weights, from layer 0: {weights}")
    for note in record["notes"]:
        if note["kind"] in _CAVEATS:
            results.print(f"Caution: {note['message']}", style="yellow")
    if was_stored:
        results.print(
            "This run had finished before, so nothing was computed; force=true repeats it."
        )
    results.print(f"Results: {folder}")
