"""probing.json, in a fine-tuned model's folder: which model it came from, and on what task."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from probing import atomic
from probing.encoder.checkpoint import Checkpoint
from probing.encoder.model import Model
from probing.errors import file_error, refuse_newer
from probing.terminal import Notes

FILE_NAME = "probing.json"
FORMAT = 1


@dataclass(frozen=True)
class Base:
    """The model that was fine-tuned."""

    path: str
    label: str | None
    weights: str


@dataclass(frozen=True)
class TuningData:
    """What it was fine-tuned on."""

    corpus: str
    description: str
    is_part: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """The content of probing.json."""

    format: int = FORMAT
    weights: str
    tokenizer: str | None = None
    base: Base
    downstream: str
    data: TuningData
    freeze: int | None
    truncate: int | None
    seed: int
    run_id: str
    metrics: dict[str, dict[str, float]]
    step: int | None = None
    """Of a checkpoint in a series."""


def fingerprints_of(folder: Path) -> dict[str, str]:
    """Of a model that has just been saved."""
    return Model(Checkpoint(folder.name, folder, folder)).fingerprints


def write(folder: Path, lineage: Lineage) -> None:
    """Into the model's folder."""
    atomic.write_text(folder / FILE_NAME, json.dumps(asdict(lineage), indent=1) + "\n")


def read(model: Model, notes: Notes) -> Lineage | None:
    """None if the model was made elsewhere, or its weights were replaced since."""
    checkpoint = model.checkpoint
    path = checkpoint.folder / FILE_NAME
    if not path.is_file() or any(edit.label for edit in model.edits):  # It is another model now.
        return None
    try:
        about = json.loads(path.read_bytes())
        refuse_newer(path, about["format"], FORMAT)
        lineage: Lineage | None = (found := msgspec.convert(about, Lineage))
    except (ValueError, TypeError, KeyError) as error:
        cause = "it is damaged. Restore it, or delete it to use the model without its history."
        raise file_error(path, None, cause) from error
    has_own_tokenizer = checkpoint.tokenizer_folder == checkpoint.folder and found.tokenizer
    if found.weights != replace(model, dtype="auto").fingerprint:
        change, lineage = "its weights or config changed, so its history is ignored", None
    elif has_own_tokenizer and found.tokenizer != checkpoint.tokenizer_fingerprint:
        change = "its tokenizer changed"
    else:
        return lineage
    advice = "Check that it was not trained on what it is scored on."
    if not model.edits and not checkpoint.state_dict:
        advice += " If you changed nothing, THE MODEL IS DAMAGED: fine-tune it with force=true."
    notes.add("stale_lineage", f"after {checkpoint.name} was fine-tuned, {change}. {advice}")
    return lineage
