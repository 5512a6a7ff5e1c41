"""Describe a finished run of `locate`: what each revert does, and where the change lies."""

from probing.analyses.locate.result import SLIGHT, LocateResult, Revert, RoleChange
from probing.errors import numbered, quoted
from probing.metrics.behaviour import KL_BITS, MEASURES, SCORES, title_of
from probing.metrics.metric import Metric
from probing.metrics.units import Quantity
from probing.models.heads.options import LANGUAGE_MODELS
from probing.reporting.content import listed
from probing.reporting.curves import draw_curve
from probing.reporting.suggested_command import NextStep, pair_step, report_step, study_step
from probing.reporting.summary import Summary, score_table
from probing.reporting.table import Cell, Row, Table, text_table
from probing.runs.record import Run
from probing.runs.result import NO_FINDING, TURNS_READ_TITLES, Method, as_record
from probing.runs.scores import Score, interval_columns
from probing.terminal import shown_interval

SWEEP_TITLES = {"alone": "that block alone", "prefix": "all up to it", "suffix": "all from it on"}
ROLE_HEADER = [
    "role",
    "tokens",
    "KL (bits per token)",
    "loss, tuned (bits per token)",
    "loss, all reverted (bits per token)",
]

_SHARE = Quantity("share undone", "%")
_INPUTS_SHOWN = 3
_LONGEST_INPUT = 60  # Characters.
_METHOD = Method(
    "To locate the new behaviour, the base's weights were put back into single blocks and runs of "
    "blocks, under the tuned model's own head"
)


def summarize(run: Run[LocateResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    scores = _main_scores(result)
    reverts = [revert_row(revert) for revert in result.reverts]
    intact = {f"intact/{name}": value for name, value in result.intact.values().items()}
    return Summary(
        scores=score_table(run, scores, _scores_by_revert(result)),
        headline=_headline(result),
        next_step=_next_step(result),
        quantities={name: _quantity(result, metric) for name, metric in MEASURES.items()},
        rows=[{**row, **intact} for row in reverts],
        display=[
            *_describe_model(result),
            _blocks_table(result),
            *_shares_tables(result),
            *_roles_tables(result),
            *_most_changed_tables(result),
        ],
        findings=[finding(result, str(result.config.model.label), result.subject)],
        tables=[
            Table("reverts", values=reverts),
            Table("weight_change", values=as_record(result.weight_change)),
            Table("most_changed", values=as_record(result.most_changed)),
            *([Table("roles", values=role_rows(result))] if result.roles else []),
        ],
        methods=[_METHOD],
    )


def metric_title(result: LocateResult, metric: Metric) -> str:
    """Return what the users of this kind of model call a metric."""
    return title_of(metric, result.head.name)


def revert_row(revert: Revert) -> Row:
    """Return a revert's unrounded measures, its share of the effect, and all their intervals."""
    row = {"blocks": numbered("block", revert.blocks), **revert.values(), "share": revert.share}
    for name, interval in revert.intervals.items():
        row |= interval_columns(name, interval)
    for name, interval in revert.differences.items():
        row |= interval_columns(f"{name}_difference", interval)
    return row | interval_columns("share", revert.share_interval)


def role_rows(result: LocateResult) -> list[Row]:
    """Return the unrounded effect of reverting every block on each role's tokens."""
    rows: list[Row] = []
    for role, change in (result.roles or {}).items():
        row = {"role": role, **as_record(change)}
        rows.append(row | interval_columns("kl_bits", row.pop("kl_bits_interval")))
    return rows


def role_cells(role: str, change: RoleChange) -> list[Cell]:
    """Return one role's cells under `ROLE_HEADER`."""
    kl_bits, *bits = (
        "–" if value is None else f"{value:.3f}"
        for value in (change.kl_bits, change.tuned_bits, change.reverted_bits)
    )
    interval = shown_interval(change.kl_bits_interval) if change.kl_bits_interval else ""
    return [Cell(role), Cell(f"{change.tokens:,}"), Cell(kl_bits, interval), *map(Cell, bits)]


def roles_finding(result: LocateResult, model: str) -> str:
    """Say how far reverting every block moves the prediction of each role's tokens."""
    parts = [
        f"{change.kl_bits:.2f} on {role} tokens"
        for role, change in (result.roles or {}).items()
        if change.kl_bits is not None
    ]
    return f"With all blocks of {model} reverted, the KL in bits per token is {listed(parts)}."


def finding(result: LocateResult, model: str, data: str) -> str:
    """Say in which blocks the tuned model's new behaviour lies, as far as the data show it.

    `model` and `data` are what the sentences call the tuned model and the texts that it ran on.
    """
    if result.is_generated:
        return NO_FINDING
    if result.roles and result.data.turns_read:
        data = f"{TURNS_READ_TITLES[result.data.turns_read]} of {data}"
    if result.full_revert.share is None:
        return f"Reverting all the blocks of {model} does not change its output on {data}."

    metric = MEASURES[result.shared_by]
    before = result.intact.values()[metric.name]
    after = result.full_revert.values()[metric.name]
    quantity = _quantity(result, metric)
    effect = (
        f"takes its {quantity.title} on {data} from {quantity.amount(before)} to "
        f"{quantity.amount(after)}."
    )
    if metric is KL_BITS:  # The intact model's KL from itself is always 0.
        effect = (
            f"changes its predictions on {data} by a KL divergence of {quantity.amount(after)}."
        )
    if not result.can_locate:
        return (
            f"Reverting all the blocks of {model} {effect} That locates nothing, since the model "
            "does not seem to have been tuned from this base."
        )
    if not any(result.spare_ends) or set(result.carrying_blocks) <= set(result.undecided_blocks):
        opening = f"Reverting all the blocks of {model} {effect}"
    else:
        blocks = numbered("block", result.carrying_blocks)
        opening = f"The new behaviour of {model} lies in {blocks}: reverting all blocks {effect}"
    return f"{opening} {_describe_spare_blocks(result)} {_describe_strongest_block(result)}"


def _describe_spare_blocks(result: LocateResult) -> str:
    """Say which blocks carry little of the change, and for which the data cannot tell."""
    sentences = []
    spare = " or ".join(numbered("block", end) for end in result.spare_ends if end)
    if spare:
        sentences.append(f"Reverting {spare} undoes an estimated tenth of that, or less.")
    if result.undecided_blocks:
        blocks = numbered("block", result.undecided_blocks)
        sentences.append(f"There is too little data to say whether the change involves {blocks}.")
    return " ".join(sentences) or "The change is spread from the first block to the last."


def _describe_strongest_block(result: LocateResult) -> str:
    """Say which block undoes most when it is reverted alone, if any clearly undoes much."""
    alone = result.sweep("alone")
    strongest = max(alone, key=lambda revert: revert.share or 0)
    low, high = strongest.share_interval or (0, 0)
    if low > 0 and (strongest.share or 0) > SLIGHT:
        block = numbered("block", strongest.blocks)
        if list(strongest.blocks) == [0]:
            block += " (the embeddings)"
        return (
            f"Of the single blocks, reverting {block} undoes most: {strongest.share:.0%} "
            f"(95% interval: {low:.0%} to {high:.0%})."
        )
    if all(map(result.is_slight, alone)):
        return "No block alone undoes over a tenth."
    return "There is too little data to say whether any block alone undoes over a tenth."


def _main_scores(result: LocateResult) -> list[Score]:
    """Return the intact model's scores, and all measures of the model with every block reverted."""
    headline = (result.score_metric or result.change_metric).name
    scores = []
    for name, value in result.intact.values().items():
        if MEASURES[name] in SCORES:  # The other measures compare the intact model with itself.
            scores.append(Score("intact", name, value, name == headline))
    for name, value in result.full_revert.values().items():
        scores.append(Score("all_reverted", name, value, name == headline))
    return scores


def _scores_by_revert(result: LocateResult) -> list[Score]:
    """Return every measure of every revert, and each revert's share of the effect."""
    scores = []
    for revert in result.reverts:
        site = numbered("block", revert.blocks)
        intervals = revert.intervals | {"share": revert.share_interval}
        for name, value in {**revert.values(), "share": revert.share}.items():
            scores.append(Score("reverted", name, value, interval=intervals.get(name), site=site))
    for role, change in (result.roles or {}).items():
        scores.append(Score(role, "kl_bits", change.kl_bits, interval=change.kl_bits_interval))
    return scores


def _quantity(result: LocateResult, metric: Metric) -> Quantity:
    """Return what a metric measures. Only a language model's KL is for each token."""
    if metric is KL_BITS and result.head.name not in LANGUAGE_MODELS:
        return Quantity("KL divergence", "bits")
    return Quantity.of(metric, metric_title(result, metric))


def _headline(result: LocateResult) -> str:
    """Return the main measure of the model with every block reverted, on one line."""
    metric = result.score_metric or result.change_metric
    quantity = _quantity(result, metric)
    line = f"{quantity.amount(result.full_revert.values()[metric.name])} with all blocks reverted"
    if result.score_metric:
        line = f"{quantity.amount(result.intact.values()[metric.name])} as tuned, {line}"
    return result.marked(f"{quantity.title} {line}")


def _next_step(result: LocateResult) -> NextStep:
    """Return the step that asks what the change has cost, if there is a change."""
    base, tuned = result.models
    if base.key == tuned.key:
        return report_step(result)
    if result.head.name not in LANGUAGE_MODELS:
        purpose = "see what information was gained or lost"
        return study_step(purpose, result, base.options, tuned.options)
    keys = {} if result.config.behaviour.head == "auto" else {"behaviour.head": result.head.name}
    purpose = "see what the model has picked up and forgotten"
    return pair_step(purpose, "diff", result, base.options, tuned.options, keys)


def _describe_model(result: LocateResult) -> list[str]:
    """Say what kind of model it is and, if the data have labels, how it scores."""
    sentences = [f"The tuned model is {result.head.title}."]
    if result.roles and result.data.turns_read:
        sentences.append(f"It is scored on {TURNS_READ_TITLES[result.data.turns_read]} only.")
    metric = result.score_metric
    if metric:
        quantity = _quantity(result, metric)
        tuned, reverted = (
            quantity.estimate(outcome.values()[metric.name], outcome.intervals[metric.name])
            for outcome in (result.intact, result.full_revert)
        )
        sentences.append(f"Its {quantity.title} is {tuned}.")
        sentences.append(f"With every block reverted, it is {reverted}.")
    return [" ".join(sentences)]


def _blocks_table(result: LocateResult) -> Table:
    """Return a row for each block, with how far its weights moved and what each sweep does."""
    metric = MEASURES[result.shared_by]
    quantity = _quantity(result, metric)
    sweeps = [result.sweep(name) for name in SWEEP_TITLES]
    rows = []
    for block, change in enumerate(result.weight_change):
        scores = [quantity.number(sweep[block].values()[metric.name]) for sweep in sweeps]
        relative = "-" if change.relative is None else f"{change.relative * 100:.2f}"
        rows.append([str(block), relative, *scores])
    header = ["block", "weight change (%)", *SWEEP_TITLES.values()]
    caption = (
        "To revert a block is to put the base's weights back into it. Block 0 is the embeddings. "
        f"The last three columns give the {quantity.heading} with those blocks reverted."
    )
    return text_table("blocks", header, rows, caption)


def _shares_tables(result: LocateResult) -> list[Table]:
    """Return the table of how much each block undoes by itself, if there is anything to undo."""
    if result.full_revert.share is None:
        return []
    alone = result.sweep("alone")
    shares, intervals = [each.share for each in alone], [each.share_interval for each in alone]
    curve = draw_curve(_SHARE, shares, intervals, including=[0, SLIGHT])
    rows: list[list[str | Cell]] = [
        [str(block), _SHARE.number(share), _SHARE.ends(intervals[block]), curve.cells[block]]
        for block, share in enumerate(shares)
    ]
    caption = f"What reverting one block undoes, if reverting all undoes 100%. {curve.legend}"
    header = ["block", _SHARE.heading, "95% interval", curve.heading]
    return [text_table("shares", header, rows, caption)]


def _roles_tables(result: LocateResult) -> list[Table]:
    """Return the table of the effect on each role's tokens, if the tokens have roles."""
    if not result.roles:
        return []
    rows = [role_cells(role, change) for role, change in result.roles.items()]
    return [
        text_table(
            "by_role",
            ROLE_HEADER,
            rows,
            "With every block reverted, for each role's tokens, with 95% intervals:",
        )
    ]


def _most_changed_tables(result: LocateResult) -> list[Table]:
    """Return the table of the few inputs on which reverting all blocks changes most, if any."""
    changed = result.most_changed[:_INPUTS_SHOWN]
    if not changed:
        return []
    header = ["input", "tuned", "reverted"] if changed[0].tuned else ["input"]
    rows = [
        [quoted(each.text, _LONGEST_INPUT), each.tuned, each.reverted][: len(header)]
        for each in changed
    ]
    caption = "The inputs on which reverting all blocks changes the output most:"
    return [text_table("most_changed", header, rows, caption)]
