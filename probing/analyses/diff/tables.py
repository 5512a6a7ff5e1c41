"""The tables of one diff, which the terminal shows and a report joins over its models."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import zip_longest

from probing.analyses.diff.findings import shown_token
from probing.analyses.diff.result import DiffResult, Divergence, Interval, RankedToken
from probing.reporting.content import percent
from probing.reporting.table import Cell, Table
from probing.runs.scores import interval_columns
from probing.terminal import shown_interval

_TOKENS_SHOWN = 10
_PLACES_SHOWN = 5
_SMALLEST_PROBABILITY = 1e-38  # Below this, float32 gives 0.


def tokens_table(result: DiffResult) -> Table:
    """Return the most boosted and the most suppressed tokens, side by side."""

    def cells(entry: RankedToken | None) -> list[Cell]:
        if entry is None:
            return [Cell("")] * 3
        factor = entry.tuned_probability / max(entry.base_probability, _SMALLEST_PROBABILITY)
        return [Cell(shown_token(entry.token)), Cell(f"{entry.share:.0%}"), Cell(f"{factor:.3g}")]

    shown = zip_longest(result.boosted[:_TOKENS_SHOWN], result.suppressed[:_TOKENS_SHOWN])
    return Table(
        "tokens",
        title="Boosted and suppressed tokens",
        caption=(
            "At each position in general text, the tokens whose probability grew by the largest "
            "factor count as boosted, and those where it shrank most as suppressed. The share says "
            "at how many positions a token does. The factor compares its mean probability over all "
            "positions, so it is below 1 for a token that is boosted where it is unlikely but "
            "falls where it is likely. Any tuning boosts something, so this is no alarm."
        ),
        header=["boosted", "share", "factor", "suppressed", "share", "factor"],
        rows=[[*cells(boosted), *cells(suppressed)] for boosted, suppressed in shown],
        values=[
            {"direction": direction, **asdict(entry)}
            for direction, entries in (
                ("boosted", result.boosted),
                ("suppressed", result.suppressed),
            )
            for entry in entries
        ],
        text_columns=6,
    )


def pairs_table(result: DiffResult) -> Table:
    """Return both models' accuracy on the minimal pairs of each paradigm."""
    rows, values = [], []
    for entry in result.minimal_pairs:
        change = entry.tuned - entry.base
        rows.append(
            [
                Cell(entry.paradigm),
                Cell(f"{entry.pairs:,}"),
                Cell(percent(entry.base)),
                Cell(percent(entry.tuned)),
                points_cell(change, entry.interval),
            ]
        )
        values.append(
            {"paradigm": entry.paradigm, "pairs": entry.pairs}
            | {"base": entry.base, **interval_columns("base", entry.base_interval)}
            | {"tuned": entry.tuned, **interval_columns("tuned", entry.tuned_interval)}
            | {"change": change, **interval_columns("change", entry.interval)}
        )
    return Table(
        "minimal_pairs",
        title="Minimal pairs",
        caption=(
            "How often the grammatical sentence is the likelier one. The paired 95% "
            "intervals are not corrected for the number of paradigms. pairs=N scores more."
        ),
        header=["paradigm", "pairs", "base (%)", "tuned (%)", "change (points)"],
        rows=rows,
        values=values,
        is_folded=True,
    )


def divergence_table(result: DiffResult) -> Table:
    """Return the divergence on general text, on the task's data, by role and along a reply."""
    parts: dict[str, Divergence | None] = {"general text": result.divergence}
    if not result.roles:
        parts["the task's data"] = result.task_divergence
    parts |= {f"{role} tokens": part for role, part in result.roles.items()}
    parts |= {f"a reply's token {span}": part for span, part in result.reply_positions.items()}
    rows, values = [], []
    for name, part in parts.items():
        if part and part.tokens:
            kl = Cell(f"{part.kl_bits:.3f}", shown_interval(part.interval))
            rows.append([Cell(name), Cell(f"{part.tokens:,}"), kl, Cell(f"{part.shifted:.1%}")])
            values.append(
                {"part": name, "tokens": part.tokens, "kl_bits": part.kl_bits}
                | {**interval_columns("kl_bits", part.interval), "shifted": part.shifted}
            )
    caption = (
        "The KL divergence of the tuned model from the base, with 95% intervals. A token is "
        "shifted if the tuned model's first choice is not among the base's first three."
    )
    if result.roles:
        caption += " A base may never have seen the template's tokens, so those stand apart."
    header = ["predicted", "tokens", "KL (bits per token)", "shifted"]
    return Table("divergence", "How far the output moved", caption, header, rows, values)


def places_table(result: DiffResult) -> Table:
    """Return the places in the task's data at which the models differ most."""
    rows = [
        [
            Cell(repr(place.context)),
            Cell(shown_token(place.token)),
            Cell(shown_token(place.base_choice)),
            Cell(shown_token(place.tuned_choice)),
            Cell(f"{place.kl_bits:.2f}"),
        ]
        for place in result.places[:_PLACES_SHOWN]
    ]
    return Table(
        "places",
        title="Where the models differ most",
        caption=(
            "The token that the task's data has there, and each model's first choice. The KL can "
            "be large where those agree, if only the tuned model also expects another token, such "
            "as the end of the turn."
        ),
        header=["context", "next token", "base's choice", "tuned choice", "KL (bits)"],
        rows=rows,
        values=[asdict(place) for place in result.places],
        text_columns=4,
    )


def samples_table(result: DiffResult) -> Table:
    """Return the amplified samples, each beside the tuned model's own."""
    return Table(
        "samples",
        title="Samples that amplify the difference",
        caption=(
            "They can quote the training data word for word. How often a theme occurs in them "
            "says nothing about how often the tuned model would write it."
        ),
        header=["amplified", "the tuned model alone"],
        rows=[[Cell(sample.amplified), Cell(sample.tuned)] for sample in result.samples],
        values=[asdict(sample) for sample in result.samples],
        text_columns=2,
    )


def points_cell(change: float, interval: Interval) -> Cell:
    """Return a cell with a change in percentage points, and its interval in small print."""
    ends = [percent(end, signed=True) for end in interval or ()]
    return Cell(percent(change, signed=True), " to ".join(ends))


TABLES: Sequence[Callable[[DiffResult], Table]] = (
    tokens_table,
    divergence_table,
    places_table,
    pairs_table,
    samples_table,
)
