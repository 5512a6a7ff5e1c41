"""Targets on which two runs' predictions differ."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from probing.results.beside import PREDICTIONS_FORMAT

_PROBABILITIES = re.compile(r'"proba": \[[^\]]*\], ')  # Most of the file, and slow to parse.
_WORDS_AROUND = 10


def find_flips(base: Path, other: Path, wanted: Mapping[str, bool]) -> dict[str, dict[str, str]]:
    """For each label, the first target on which `other` mends (True) or breaks its decision."""
    found: dict[str, dict[str, str]] = {}
    try:
        for (line, before), (_, after) in zip(_targets(base), _targets(other), strict=True):
            gold = [before["label"]] if isinstance(before["label"], str) else before["label"]
            old, new = before["preds"]["labels"], after["preds"]["labels"]
            for label in (set(old) ^ set(new)) & wanted.keys() - found.keys():
                if ((label in new) == (label in gold)) == wanted[label]:
                    sets = {"gold": gold, "base predicts": old, "model predicts": new}
                    found[label] = {"example": _marked(line, before)} | {
                        key: ", ".join(labels) or "nothing" for key, labels in sets.items()
                    }
            if len(found) == len(wanted):
                break
    except (OSError, ValueError, LookupError, TypeError):
        return {}  # The table says that there is no example.
    return found


def _targets(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    with path.open(encoding="utf-8") as lines:
        for text in lines:
            line = json.loads(_PROBABILITIES.sub("", text))
            if line["preds"]["format"] > PREDICTIONS_FORMAT:
                raise ValueError(path)
            yield from ((line, target) for target in line["targets"])


def _marked(line: Mapping[str, Any], target: Mapping[str, Any]) -> str:
    words = line["text"].split()
    spans = [target[key] for key in ("span1", "span2") if key in target]
    for number, (start, end) in enumerate(spans, 1):
        words[start] = f"[{words[start]}"
        words[end - 1] += "]" + str(number) * (len(spans) > 1)
    first = max(0, min(start for start, _ in spans) - _WORDS_AROUND)
    last = max(end for _, end in spans) + _WORDS_AROUND
    return " ".join(["…"] * (first > 0) + words[first:last] + ["…"] * (last < len(words)))
