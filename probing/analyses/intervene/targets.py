"""Which vectors an edit is fitted on, and which ones check it.

States at a mask or at a special token are unlike those at words, so each kind of position that is
edited gets rows of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probing.analyses.behaviour.language import MASKED_SHARE
from probing.analyses.intervene.settings import InterveneSettings
from probing.analyses.probe.source import ModelSource
from probing.data.batches import Indices, TargetTable, expand_spans, single_pieces
from probing.data.corpus import Corpus
from probing.models.pooled import Input, PieceIds, PooledText, vectors_in
from probing.models.states import FIRST, LAST, MASK, PIECES

AMPLE_UNITS_A_DIMENSION = 4
"""A probe that learns from fewer may miss what is there."""

_ROWS_A_DIMENSION = 8
_MOST_CHECKED_ROWS = 16_000
_MASK_ROUNDS = round(1 / MASKED_SHARE)


class Fresh(NamedTuple):
    """A probe's rows. No edit is fitted on them."""

    learned: TargetTable
    tuning: TargetTable
    """It chooses the penalty."""
    scored: TargetTable


@dataclass(frozen=True)
class Targets:
    """Each is by kind of position."""

    fitted: dict[str, TargetTable]
    poolers: dict[str, str]
    checked: dict[str, Fresh]
    """That of the run's pooler and, for an eraser, the one that the model's head reads."""

    @property
    def probed(self) -> str:
        return next(iter(self.checked))


def place(settings: InterveneSettings, corpus: Corpus, source: ModelSource, head: str) -> Targets:
    """The source is left with the inputs of all of them."""
    poolers, probed = _poolers(str(settings.fixed_pooler), corpus, source, head)
    wanted, name = _ROWS_A_DIMENSION * source.width, settings.intervention.name
    fitted, fresh, read = {}, {}, probed
    for kind, tables in _placed(corpus, source, poolers).items():
        draws = np.random.default_rng(settings.seed)  # So every kind has the same rows.
        fitted[kind], fresh[kind] = _apart(tables, wanted, draws)
    if head == "masked_lm" and name != "steer":
        fitted[read := MASK] = _masked(source, fitted[PIECES], wanted, draws)
        sizes = zip(fresh[PIECES], (wanted // 2, wanted // 8, wanted // 4), strict=True)
        fresh[MASK] = Fresh(*(_masked(source, table, size, draws) for table, size in sizes))
    elif head == "sequence":
        read = next(kind for kind in (FIRST, LAST, PIECES) if kind in fresh)
    checked = {kind: fresh[kind] for kind in (probed, read if name == "erase" else probed)}
    return Targets(fitted, poolers | {MASK: "mean"}, checked)


def _poolers(
    pooler: str, corpus: Corpus, source: ModelSource, head: str
) -> tuple[dict[str, str], str]:
    """For each kind of position. A special token has no word's label, but it has the text's."""
    source.check_pooler(pooler, bool(corpus.texts))
    if not corpus.texts:
        return {PIECES: pooler}, PIECES
    aligner, found = source.aligner, {PIECES: "mean"}
    if aligner.prefix and not source.architecture.left_context_only:
        found[FIRST] = "cls"
    if aligner.suffix or head in ("sequence", "embedding"):
        found[LAST] = "end"
    probed = {"cls": FIRST, "end": LAST}.get(pooler, PIECES)
    if pooler == "last" and LAST in found and not aligner.suffix:
        probed = LAST
    return found | {probed: pooler}, probed


def _placed(
    corpus: Corpus, source: ModelSource, poolers: dict[str, str]
) -> dict[str, dict[str, TargetTable]]:
    """By kind and split. The pooled vectors of one text lie together, so it is encoded once."""
    placed = {kind: (source.place(corpus, x), source.sequences) for kind, x in poolers.items()}
    if len(placed) == 1:
        return {PIECES: placed[PIECES][0]}
    distinct = dict.fromkeys(x for _, inputs in placed.values() for x in inputs)
    source.sequences = sorted(distinct, key=_first_window)
    number, found = {x: n for n, x in enumerate(source.sequences)}, {}
    for kind, (tables, inputs) in placed.items():
        rows = np.array([number[x] for x in inputs])
        found[kind] = {
            split: replace(table, spans=single_pieces(rows[table.spans[:, 0, 0]]))
            for split, table in tables.items()
        }
    return found


def _first_window(input: Input) -> PieceIds:
    return input.parts[0][0] if isinstance(input, PooledText) else input


def _apart(
    tables: dict[str, TargetTable], wanted: int, draws: np.random.Generator
) -> tuple[TargetTable, Fresh]:
    """The probe learns from dev, and from as much of train as makes a quarter of the two.

    The rest of train is for the edit.
    """
    train, spare = tables["train"], tables["dev"].placed if "test" in tables else np.arange(0)
    lacking = min(wanted, (len(train.placed) + len(spare)) // 4) - len(spare)
    taken = _whole_units(train, lacking, draws)
    dev = tables["dev"].subset(spare)
    dev = replace(dev, unit_numbers=dev.unit + train.unit.max() + 1)  # Each split counts from 0.
    pool = train.subset(taken).with_rows_of(dev)
    pool = pool.subset(_whole_units(pool, _MOST_CHECKED_ROWS, draws))
    tuning = _whole_units(pool, len(pool) // 5, draws)
    learned = np.setdiff1d(pool.placed, tuning)
    fresh = Fresh(pool.subset(learned), pool.subset(tuning), tables.get("test", tables["dev"]))
    return train.subset(np.setdiff1d(train.placed, taken)), fresh


def _whole_units(table: TargetTable, rows: int, draws: np.random.Generator) -> Indices:
    """Return the rows of random independent units, until there are that many."""
    units, sizes = np.unique(table.unit[table.placed], return_counts=True)
    order = draws.permutation(len(units))
    chosen = units[order[sizes[order].cumsum() - sizes[order] < rows]]
    return table.placed[np.isin(table.unit[table.placed], chosen)]


def count_units(table: TargetTable) -> int:
    """Count the independent units that have a placed target."""
    return len(np.unique(table.unit[table.placed]))


def training_rows(table: TargetTable, width: int, seed: int) -> TargetTable:
    """Return the table, or as many of its units as are ample for a probe of this width."""
    ample = math.ceil(2 * AMPLE_UNITS_A_DIMENSION * width * len(table) / count_units(table))
    rows = max(_MOST_CHECKED_ROWS, ample)
    return table.subset(_whole_units(table, rows, np.random.default_rng(seed)))


def shuffled_rows(table: TargetTable, draws: np.random.Generator) -> Indices:
    """Return a permutation that gives each row another row's label.

    Where a unit's rows share their label, as copies do, they share the shuffled one too. Shuffled
    singly, their labels would average out, and the control would be weaker than random labels.
    """
    _, first, unit = np.unique(table.unit, return_index=True, return_inverse=True)
    differs = (table.gold != table.gold[first[unit]]).sum(axis=1)
    has_one_label = np.bincount(unit, differs) == 0
    if has_one_label[unit].mean() <= 0.5:
        return draws.permutation(len(table))
    order = np.empty(len(table), dtype=np.int64)
    new_places = np.argsort(draws.permutation(len(first)))
    order[np.argsort(unit, kind="stable")] = np.argsort(new_places[unit], kind="stable")
    return order


def _masked(
    source: ModelSource, table: TargetTable, wanted: int, draws: np.random.Generator
) -> TargetTable:
    """Masked copies of train's inputs. A mask has the label of the piece that it hides."""
    inputs, mask = list(source.sequences), source.aligner.tokenizer.mask_token_id
    start = sum(map(vectors_in, inputs))
    number = dict(zip(inputs, _starts(inputs), strict=False))
    rows, vectors = list[int](), list[int]()
    for ids, hidden, labelled in _copies(source, table, draws):
        copy: Input = (masked := tuple(mask if n in hidden else x for n, x in enumerate(ids)))
        if isinstance(inputs[0], PooledText):  # One row for a text, as for its pieces.
            copy = PooledText(tuple((masked, at, at + 1) for at in sorted(hidden)))
            labelled = [(0, labelled[0][1])]
        if copy not in number:
            number[copy], start = start, start + vectors_in(copy)
            inputs.append(copy)
        vectors += [number[copy] + at for at, _ in labelled]
        rows += [row for _, row in labelled]
        if len(rows) >= (min(wanted, len(table)) if isinstance(copy, PooledText) else wanted):
            break
    source.sequences = inputs
    spans = single_pieces(np.array(vectors, np.int64))
    return replace(table.subset(np.array(rows, np.int64)), spans=spans)


def _starts(inputs: Sequence[Input]) -> list[int]:
    return np.cumsum([0, *map(vectors_in, inputs)]).tolist()


def _copies(
    source: ModelSource, table: TargetTable, draws: np.random.Generator
) -> Iterator[tuple[PieceIds, set[int], list[tuple[int, int]]]]:
    """An input, the places to mask, and those of them that lie in a target, with its row.

    Each round over the inputs masks other places.
    """
    inputs, starts, aligner = source.sequences, np.array(_starts(source.sequences)), source.aligner
    pieces, rows = expand_spans(table.spans[table.placed, 0])
    pieces, rows = table.pieces_at(pieces), table.placed[rows]
    owners = np.searchsorted(starts, pieces, side="right") - 1
    by_input: dict[int, list[tuple[int, int]]] = {}
    for owner, at, row in zip(
        *(x.tolist() for x in (owners, pieces - starts[owners], rows)), strict=True
    ):
        by_input.setdefault(owner, []).append((at, row))
    order, seed = draws.permutation(list(by_input)).tolist(), int(draws.integers(2**32))
    for turn in range(_MASK_ROUNDS):
        for owner in order:
            ids, targets = _first_window(inputs[owner]), by_input[owner]
            own = [
                n for n, piece in enumerate(ids) if not aligner.holds_special([max(piece, ~piece)])
            ]
            shuffled = np.random.default_rng([seed, owner]).permutation(own)
            hidden = set(shuffled[turn::_MASK_ROUNDS].tolist())
            is_whole = isinstance(inputs[owner], PooledText)
            if hidden and (labelled := [x for x in targets if is_whole or x[0] in hidden]):
                yield ids, hidden, labelled
