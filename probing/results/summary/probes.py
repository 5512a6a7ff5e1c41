"""The summary of an edge probe or a tree probe."""

from pathlib import Path

from probing.errors import quoted
from probing.results import selectivity, tree_drawing
from probing.results.naming import MEASURES
from probing.results.record import Record
from probing.results.tables import headline
from probing.terminal import print_table, results, shown_score


def print_scores(record: Record, folder: Path) -> None:
    if record["kind"] == "tree":
        _print_tree_scores(record)
    else:
        _print_edge_scores(record)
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


def _print_edge_scores(record: Record) -> None:
    labels, scored = list(record["per_label"]["dev"]), record["scoring"]["labels"]
    columns = {"f1": "F1", "precision": "precision", "recall": "recall", "accuracy": "accuracy"}
    if len(scored) < len(labels):
        columns["f1_all_labels"] = "F1, all labels"
    targets = record["data"]["targets"]
    rows = [
        [split, *(shown_score(scores[key]) for key in columns), f"{targets[split]:,}"]
        for split, scores in record["metrics"].items()
    ]
    print_table(["split", *columns.values(), "targets"], rows)
    if left_out := [label for label in labels if label not in scored]:
        results.print(
            f"F1 covers {len(scored)} of {len(labels)} labels, not {quoted(left_out, 70)}"
        )


def _print_tree_scores(record: Record) -> None:
    rows = [
        [split, MEASURES[key], shown_score(record["metrics"][split][key]), shown_score(of_chain)]
        for split, chain in record["chain_baseline"].items()
        for key, of_chain in chain.items()
    ]
    print_table(["split", "score", "probe", "linear chain"], rows)
    results.print(
        f"Punctuation is found by {record['scoring']['punctuation'].upper()}. Spearman covers "
        f"sentences of 5 to 50 words. {tree_drawing.FILE_NAME} shows a few predictions."
    )


def _print_layers(record: Record) -> None:
    rows = [headline(layer) for layer in record["layers"]]
    measures = ("f1", "uuas", "root_accuracy", "spearman", "compression")
    keys = [key for key in rows[0] if key.split("/")[-1] in measures]
    results.print(f"Those are the scores of layer {record['best_layer']}, the best on dev.")
    print_table(
        ["layer", *keys], [[f"{n}", *(shown_score(r[k]) for k in keys)] for n, r in enumerate(rows)]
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
    if (of_probes := selectivity.beside(record, folder)) is None:
        results.print(
            "Selectivity needs the real run: run this with control=none, then repeat this one."
        )
    for layer, gaps in enumerate(of_probes or ()):
        place = f", layer {layer}" if "layers" in record else ""
        shown = ", ".join(f"{split} {gap:.4f}" for split, gap in gaps.items())
        results.print(f"Selectivity (real accuracy less this){place}: {shown}")
