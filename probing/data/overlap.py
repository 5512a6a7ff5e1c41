"""Leave out of a scored file what the model or the probe was fitted or chosen on."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from probing.data.example import BAD, GOOD, Example
from probing.data.units import Record, are_linked, are_spans, count_targets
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
        message = (
            f"{dropped:,} of {len(records):,} {name} records share a text, a premise, a document "
            f"or a group with {where}, and are left out. data.units=row keeps them."
        )
        notes.add("left_out_overlap", message, dropped)
        cleared[name] = kept
    return cleared


def unseen(records: Sequence[R], seen: Sequence[Record], rule: str) -> list[R]:
    """Return the records that are of one unit with none of `seen`."""
    is_new = [not is_linked for is_linked in are_linked(records, seen, rule)]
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
            f"all of its texts also occur in {where}, or share a premise, a document or a group "
            f"with texts there, so nothing is left to score. Give {key} other texts. Or set "
            "data.units=text to leave out only copies, or data.units=row to leave out nothing.",
        )
