"""What a run, its scores and its cautions are called, and the fields that it is sorted by."""

from probing.results.record import Record

MEASURES = {
    "f1": "F1",
    "uuas": "UUAS",
    "root_accuracy": "root accuracy",
    "spearman": "Spearman",
    "accuracy": "accuracy",
    "exact_match": "exact match",
    "las": "LAS",
    "uas": "UAS",
}
CAUTIONS = {
    "hit_step_cap": "stopped at a cap on steps, so their scores may be too low",
    "unplaced_targets": "have targets that fit no window, which count as misses",
    "no_test": "have no test split, so they report dev, which also chose the probe",
    "dominant_type": "have random labels that one word type dominates, so selectivity says little",
    "no_punctuation": "found no punctuation to leave out of their tree scores",
    "stale_lineage": "use a model that was changed or damaged after its fine-tuning",
    "maybe_trained_on": "may score a model on what it was trained on",
}
"""The notes that change what a score means, and so stand beside it: "N runs ..."."""


def mode_name(record: Record) -> str | None:
    if (probe := record["config"].get("probe")) is None:
        return None
    return f"layer {probe['layer']}" if probe["mode"] == "layer" else probe["mode"]


def flat_fields(record: Record) -> Record:
    """The same keys for every kind of run."""
    config = record["config"]
    task = config.get("task") or config.get("downstream") or {"name": "similarity"}
    return {
        "run_id": record["run_id"],
        "kind": record["kind"],
        "model_label": config["model"]["label"],
        "other_label": config.get("other", {}).get("label"),
        "task_name": task["name"],
        "corpus": record["data"]["corpus"],
        "mode": mode_name(record),
        "control_name": config.get("control", {}).get("name", "none"),
        "is_mdl": record["kind"] == "edge" and record["scoring"]["chosen_by"] == "loss",
        "seed": config["seed"],
    }


def run_name(record: Record) -> str:
    config = record["config"]
    model, control = config["model"]["label"], config.get("control", {}).get("name")
    if record["kind"] == "finetune":
        parts = [config["downstream"]["name"] + " (a part)" * record["data"]["is_part"], model]
        parts += [
            f"{key} {config[key]}" for key in ("freeze", "truncate") if config[key] is not None
        ]
        if config["eval_only"]:
            return " / ".join([*parts, "scored as it is"])
    elif record["kind"] == "similarity":
        other = config["other"]["label"] + ("" if control == "none" else ", random")
        parts = [f"{model} against {other}", record["data"]["corpus"]]
    else:
        parts = [config["task"]["name"], model, mode_name(record)]
        parts += [control] if control != "none" else []
        parts += ["MDL"] if flat_fields(record)["is_mdl"] else []
    return " / ".join([*parts, f"seed {config['seed']}"])
