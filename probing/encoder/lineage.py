"""probing.json, in a fine-tuned model's folder: which model it came from, and on what task."""

import json
from pathlib import Path
from typing import Any

from probing import atomic
from probing.encoder.checkpoint import Checkpoint
from probing.errors import file_error
from probing.terminal import Notes

FILE_NAME = "probing.json"
FORMAT = 1


def write(folder: Path, about: dict[str, Any]) -> str:
    """Returns the fingerprint of the folder's weights."""
    own = Checkpoint(folder.name, folder, folder).weights_fingerprint
    text = json.dumps({"format": FORMAT, "weights": own, **about}, indent=1)
    atomic.write_text(folder / FILE_NAME, text + "\n")
    return own


def read(checkpoint: Checkpoint, notes: Notes) -> dict[str, Any] | None:
    """None if the model was made elsewhere, or its weights were replaced since."""
    path = checkpoint.folder / FILE_NAME
    if not path.is_file():
        return None
    try:
        about = json.loads(path.read_bytes())
        is_newer = about["format"] > FORMAT
    except (ValueError, TypeError, KeyError) as error:
        cause = "it is damaged. Restore it, or delete it to use the model without its history."
        raise file_error(path, None, cause) from error
    if is_newer:
        cause = f"it has format {about['format']}, and this release reads up to {FORMAT}."
        raise file_error(path, None, f"{cause} Upgrade to open it.")
    if about.get("weights") == checkpoint.weights_fingerprint:
        return about
    if checkpoint.adapter_folder is None:
        notes.add(
            "stale_lineage",
            f"the weights or config of {checkpoint.name} changed after {FILE_NAME} was written, so "
            "its history is ignored. If you did not change them, THE MODEL IS DAMAGED: its "
            "fine-tuning command makes it again.",
        )
    return None
