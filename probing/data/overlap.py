"""Leave out of a scored file what the model or the probe was fitted or chosen on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from probing.data.example import BAD, GOOD, Example
from probing.data.units import Record, are_spans, count_targets, shared_keys
from probing.errors import file_error
from probing.terminal import Notes

R = TypeVar("R", bound=Record)

# Any two samples of real text share a few short sentences, such as "Thanks."
_USUAL_SHARE_OF_SPANS = 0.05


def without_overlap(
    splits: Mapping[str, list[R]], sources: Mapping[str, str], rule: str, notes: Notes
) -> dict[str, list[R]]:
    """Clear the reported splits of the texts of the others: test, or else the dev splits.

    `sources` names the file of each split, and `rule` is the value of `data.units`.
    """
    reported = ["test"] if "test" in splits else [name for name in splits if name != "train"]
    fitted = [name for name in splits if name not in reported]
    seen = [record for name in fitted for record in splits[name]]
    cleared = dict(splits)
    for name in reported:
        records = splits[name]
        if name == "dev" and records == splits.get("train"):
            continue  # Giving the training file as dev asks for the score on it.
        kept = unseen(records, seen, rule)
        targets = count_targets(records)
        tolerated = _USUAL_SHARE_OF_SPANS * targets if are_spans(records) else 0
        if targets - count_targets(kept) <= tolerated:
            continue
        where = " or ".join(fitted)
        require_some(kept, sources.get(name) or sources["train"], f"data.{name}", where)
        dropped = len(records) - len(kept)
        message = f"{dropped:,} of {len(records):,} {name} records also occur in {where}, and are "
        notes.add("left_out_overlap", message + "left out. data.units=row keeps them.", dropped)
        cleared[name] = kept
    return cleared


def unseen(records: Sequence[R], seen: Iterable[Record], rule: str) -> list[R]:
    """Return the records that have no text or premise in common with those of `seen`."""
    seen_keys = {key for record in seen for key in shared_keys(record, rule)}
    is_new = [seen_keys.isdisjoint(shared_keys(record, rule)) for record in records]
    examples = [record for record in records if isinstance(record, Example)]
    if {target.labels for e in examples for target in e.targets} == {(GOOD,), (BAD,)}:
        # Half a minimal pair cannot be scored as one.
        halved = {e.group for e, new in zip(examples, is_new, strict=True) if not new} - {None}
        is_new = [new and e.group not in halved for e, new in zip(examples, is_new, strict=True)]
    return [record for record, new in zip(records, is_new, strict=True) if new]


def require_some(kept: Sequence[Record], source: str, key: str, where: str) -> None:
    """Refuse a file of which `unseen` has left nothing to score."""
    if not count_targets(kept):
        raise file_error(
            source,
            None,
            f"all of its texts also occur in {where}, so nothing is left to score. Give {key} "
            "other texts. To score them all the same, set data.units=row, or data.units=text if "
            "only the first texts of pairs recur.",
        )
