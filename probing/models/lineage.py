"""probing.json, in a fine-tuned model's folder: which model it came from, and on what task."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from probing import atomic
from probing.errors import ProbingError, file_error, refuse_newer
from probing.models.checkpoint import Checkpoint
from probing.models.model import Model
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
    """The data that a model was fine-tuned on."""

    corpus: str
    description: str
    is_part: bool
    """Whether only a part of the corpus was used."""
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
    """The training step, if the model is one checkpoint of a series."""


def fingerprints_of(folder: Path) -> dict[str, str]:
    """Return the fingerprints of a model that has just been saved in a folder."""
    return Model(Checkpoint(folder.name, folder, folder)).fingerprints


def write(folder: Path, lineage: Lineage) -> None:
    """Write probing.json into a model's folder."""
    atomic.write_text(folder / FILE_NAME, json.dumps(asdict(lineage), indent=1) + "\n")


def read(model: Model, notes: Notes) -> Lineage | None:
    """Return the model's history, or None if it was made elsewhere or is built on a tuned one.

    A tuned model whose files have changed since is refused, because it may be damaged.
    """
    checkpoint = model.checkpoint
    path = checkpoint.folder / FILE_NAME
    if not path.is_file() or any(edit.label for edit in model.edits):  # It is another model now.
        return None
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path, content["format"], FORMAT)
        lineage = msgspec.convert(content, Lineage)
    except (ValueError, TypeError, KeyError) as error:
        cause = "it is damaged. Restore it, or delete it to use the model without its history."
        raise file_error(path, None, cause) from error

    if not checkpoint.state_dict:  # That takes the place of the folder's weights.
        _require_unchanged(checkpoint, lineage, path)
    if model.edits or checkpoint.state_dict:
        notes.add(
            "maybe_trained_on",
            f"{checkpoint.name} is built on a model that was fine-tuned on "
            f"{lineage.data.description}. Check that it is not scored on that data.",
        )
        return None
    return lineage


def _require_unchanged(checkpoint: Checkpoint, lineage: Lineage, path: Path) -> None:
    """Refuse a tuned model whose weights, config or tokenizer differ from what was saved."""
    # The recorded fingerprint does not cover a model's own code.
    as_saved = (
        replace(checkpoint, trust_remote_code=False) if checkpoint.trust_remote_code else checkpoint
    )
    has_own_tokenizer = checkpoint.tokenizer_folder == checkpoint.folder and lineage.tokenizer
    if lineage.weights != Model(as_saved).fingerprint:
        change = "weights or config"
    elif has_own_tokenizer and lineage.tokenizer != checkpoint.tokenizer_fingerprint:
        change = "tokenizer"
    else:
        return
    raise ProbingError(
        f"After {checkpoint.folder} was fine-tuned, its {change} changed. If you changed nothing, "
        "the model is damaged: fine-tune it again with force=true. If you did, delete "
        f"{path} to use the model without its history."
    )
