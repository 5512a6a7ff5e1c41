"""A run's name for people."""

from probing.results.record import Record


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
        probe = config["probe"]
        mode = f"layer {probe['layer']}" if probe["mode"] == "layer" else probe["mode"]
        parts = [config["task"]["name"], model, mode]
        parts += [control] if control != "none" else []
        is_coded = record["kind"] == "edge" and record["scoring"]["chosen_by"] == "loss"
        parts += ["MDL"] if is_coded else []
    return " / ".join([*parts, f"seed {config['seed']}"])
