"""A run's name for people, and the fields that it is sorted by."""

from probing.results.record import Record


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
