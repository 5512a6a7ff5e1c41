"""The summary of a comparison."""

from probing.results.record import Record
from probing.terminal import print_table, results, shown_score


def print_scores(record: Record) -> None:
    data = record["data"]
    unit = "pieces" if record["unit"] == "piece" else "words, each the mean of its pieces,"
    results.print(f"{data['tokens']:,} {unit} from {data['sentences']['sampled']:,} texts")
    rows = [
        [
            str(layer["layer"]),
            *_with_interval(layer, "rsa"),
            shown_score(layer["cka"]),
            *_with_interval(layer, "cka_debiased"),
        ]
        for layer in record["layers"]
    ]
    print_table(["layer", "RSA", "95%", "CKA", "debiased", "95%"], rows)


def _with_interval(layer: Record, key: str) -> list[str]:
    ends = layer[f"{key}_interval"]
    return [shown_score(layer[key]), f"{ends[0]:.3f} to {ends[1]:.3f}" if ends else "-"]
