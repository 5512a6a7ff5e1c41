"""probing.json, in a fine-tuned model's folder: which model it came from, and on what task."""

import json
from pathlib import Path
from typing import Any

from probing import atomic
from probing.encoder.checkpoint import Checkpoint
from probing.errors import file_error, refuse_newer
from probing.terminal import Notes

FILE_NAME = "probing.json"
FORMAT = 1


def write(folder: Path, about: dict[str, Any]) -> str:
    """Returns the fingerprint of the folder's weights."""
    saved = Checkpoint(folder.name, folder, folder)
    own = {"weights": saved.weights_fingerprint, "tokenizer": saved.tokenizer_fingerprint}
    text = json.dumps({"format": FORMAT, **own, **about}, indent=1)
    atomic.write_text(folder / FILE_NAME, text + "\n")
    return saved.weights_fingerprint


def read(checkpoint: Checkpoint, notes: Notes) -> dict[str, Any] | None:
    """None if the model was made elsewhere, or its weights were replaced since."""
    path = checkpoint.folder / FILE_NAME
    if not path.is_file():
        return None
    try:
        about = json.loads(path.read_bytes())
        refuse_newer(path, about["format"], FORMAT)
    except (ValueError, TypeError, KeyError) as error:
        cause = "it is damaged. Restore it, or delete it to use the model without its history."
        raise file_error(path, None, cause) from error
    has_own_tokenizer = checkpoint.tokenizer_folder == checkpoint.folder and "tokenizer" in about
    if about.get("weights") != checkpoint.weights_fingerprint:
        change, about = "its weights or config changed, so its history is ignored", None
    elif has_own_tokenizer and about["tokenizer"] != checkpoint.tokenizer_fingerprint:
        change = "its tokenizer changed"
    else:
        return about
    advice = "Check that it was not trained on what it is scored on."
    if checkpoint.adapter_folder is None:
        advice += " If you changed nothing, THE MODEL IS DAMAGED: fine-tune it with force=true."
    notes.add("stale_lineage", f"after {checkpoint.name} was fine-tuned, {change}. {advice}")
    return about
