"""What two runs must have in common to be averaged or subtracted."""

from typing import Any

from probing.results.record import Record

_WITHOUT_EFFECT = ("columns", "checkpoint_minutes", "accumulate")


def terms_of(record: Record) -> dict[str, Any]:
    own = {"similarity": _of_comparison, "finetune": _of_finetuning}.get(record["kind"], _of_probe)
    return {
        "data": record["fingerprints"]["data"][:12],
        "method version": record["versions"]["method"],
        "model.max_length": record["config"]["model"]["max_length"],
        **own(record, record["config"]),
    }


def _of_probe(record: Record, config: Record) -> dict[str, Any]:
    """Not the encoder's precision, which differs between machines; a report cautions instead."""
    is_tree = record["kind"] == "tree"
    scoring = ("rank", "punctuation") if is_tree else ("scored_labels", "unscored_labels")
    task = {key: config["task"][key] for key in ("name", *scoring)}
    code = {"cuts": record["mdl"]["cuts"]} if "mdl" in record else {}
    return {
        "loss": record.get("loss"),
        "mdl": code and code | {key: config["mdl"][key] for key in ("strict", "warm_start")},
        "task": task | {"multi_label": record["data"].get("multi_label")},
        "probe": {key: x for key, x in config["probe"].items() if key not in ("mode", "layer")},
        **{key: config[key] for key in ("recipe", "head", "pooler")},
    }


def _of_comparison(record: Record, config: Record) -> dict[str, Any]:
    return {
        **{key: config[key] for key in ("tokens", "pool")},
        **{key: record[key] for key in ("unit", "precision")},
        "other.max_length": config["other"]["max_length"],
    }


def _of_finetuning(record: Record, config: Record) -> dict[str, Any]:
    groups = ["downstream"] if config["eval_only"] else ["downstream", "training"]
    return {
        group: {key: value for key, value in config[group].items() if key not in _WITHOUT_EFFECT}
        for group in groups
    }
