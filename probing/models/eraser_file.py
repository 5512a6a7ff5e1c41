"""Find a stored eraser, and what it was fitted on. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open

from probing.errors import ProbingError, file_error, first_line, refuse_newer

FORMAT = 1


@dataclass(frozen=True)
class About:
    """What an edit of the states must know of its model."""

    model: str
    fingerprints: dict[str, str]
    task: str
    layer: int
    special_ids: list[int]
    mask_id: int | None


def file_name(layer: int | str) -> str:
    """In the folder of an erasure run."""
    return f"eraser.layer-{layer}.safetensors"


def find_eraser(given: str) -> tuple[Path, About]:
    """`given` is its file, or the folder of a run that has just one."""
    path = Path(given).expanduser()
    found = [path] if path.is_file() else sorted(path.glob(file_name("*")))
    if not found:
        raise ProbingError(
            f"model.erase={given} holds no eraser. Give the folder that "
            "`python -m probing.intervene intervention=erase` printed."
        )
    if len(found) > 1:
        raise ProbingError(
            f"model.erase={given} has an eraser for each of {len(found)} layers. Give the file of "
            f"one, such as {found[-1]}."
        )
    try:
        with safe_open(found[0], framework="numpy") as file:
            metadata = file.metadata() or {}
        refuse_newer(found[0], int(metadata["format"]), FORMAT)
        return found[0], msgspec.json.decode(metadata["about"], type=About)
    except (SafetensorError, ValueError, KeyError) as error:
        cause = (
            f"it is no eraser, or is damaged ({first_line(error)}). Repeat its run with force=true."
        )
        raise file_error(found[0], None, cause) from error
