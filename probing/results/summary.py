"""The short table at the end of a run."""

from pathlib import Path

from probing.errors import quoted
from probing.results import record as records
from probing.results.record import Record
from probing.results.tables import headline
from probing.terminal import print_table, results

# These change what a score means, so they stand beside it too.
_CAVEATS = ("hit_step_cap", "unplaced_targets", "no_test", "dominant_type")


def run_name(record: Record) -> str:
    config = record["config"]
    probe, control = config["probe"], config["control"]["name"]
    mode = f"layer {probe['layer']}" if probe["mode"] == "layer" else probe["mode"]
    parts = [config["task"]["name"], config["model"]["label"], mode]
    parts += [control] if control != "none" else []
    parts += ["MDL"] if record["scoring"]["chosen_by"] == "loss" else []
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
        centre, kl = (record["mix"][key] for key in ("centre_of_gravity", "kl_from_uniform"))
        results.print(f"Their centre of gravity: {centre:.2f}; KL from uniform: {kl:.2f} bits")
    if "layers" in record:
        _print_layers(record)
    if "mdl" in record:
        _print_code(record["mdl"], record["loss"])
    if "control_of" in record:
        _print_selectivity(record, folder)
    for note in record["notes"]:
        if note["kind"] in _CAVEATS:
            results.print(f"Caution: {note['message']}", style="yellow")
    if was_stored:
        results.print(
            "This run had finished before, so nothing was computed; force=true repeats it."
        )
    results.print(f"Results: {folder}")


def _print_layers(record: Record) -> None:
    rows = [headline(layer) for layer in record["layers"]]
    keys = [key for key in ("dev/f1", "test/f1", "mdl/compression") if key in rows[0]]
    results.print(f"Those are the scores of layer {record['best_layer']}, the best on dev.")
    print_table(
        ["layer", *keys], [[f"{n}", *(f"{r[k]:.4f}" for k in keys)] for n, r in enumerate(rows)]
    )
    for split, curve in record.get("cumulative", {}).items():
        layer, kl = (
            "undefined for this curve" if value is None else f"{value:.2f}"
            for value in (curve["expected_layer"], curve["kl_from_uniform"])
        )
        results.print(f"{split}: expected layer {layer}; KL of the gains from uniform {kl}")


def _print_code(code: Record, loss: str) -> None:
    results.print(
        f"Codelength: {code['codelength_bits']:,.0f} bits, of which {code['model_bits']:,.0f} for "
        f"the model and {code['data_bits']:,.0f} for the data\n"
        f"Compression: {code['compression']:.2f}\n"
        f"Uniform code: {code['uniform_bits']:,.0f} bits; "
        f"label frequencies alone: {code['label_frequency_bits']:,.0f} bits\n"
        f"The scores above are those of a {loss} probe that was chosen by its dev loss."
    )


def _print_selectivity(record: Record, folder: Path) -> None:
    real = records.read(
        folder.with_name(folder.name.replace(record["run_id"], record["control_of"]))
    )
    if real is None:
        results.print(
            "Selectivity needs the real run: run this with control=none, then repeat this one."
        )
        return
    for pair in zip(real.get("layers", [real]), record.get("layers", [record]), strict=True):
        of_real, of_control = (probe["metrics"] for probe in pair)
        gaps = (f"{s} {of_real[s]['accuracy'] - of_control[s]['accuracy']:.4f}" for s in of_real)
        place = f", layer {pair[0]['layer']}" if "layer" in pair[0] else ""
        results.print(f"Selectivity (real accuracy less this){place}: {', '.join(gaps)}")
