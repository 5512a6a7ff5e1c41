"""Run every reverted version of a model over each batch, and sum up what changed."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from probing.analyses.analysis import Forecast, Inputs, Job
from probing.analyses.behaviour.behaviour import Behaviour, Runner, Setting
from probing.analyses.behaviour.heads import load_behaviour
from probing.analyses.locate.result import (
    Changed,
    LocateResult,
    LocateSetup,
    Outcome,
    Revert,
    WeightChange,
    sweeps_of,
)
from probing.data.corpus import Corpus
from probing.data.units import note_few_texts
from probing.metrics.behaviour import (
    ACCURACY,
    CHANGES,
    F1,
    SCORES,
    UAS,
    by_group,
    measured,
)
from probing.metrics.intervals import intervals_of, over_seeds
from probing.metrics.metric import Counts, Metric, Resampled
from probing.models.graft import Graft, Moved
from probing.models.hardware import announce, torch_settings
from probing.models.loading import loading
from probing.models.memory import place
from probing.models.packing import pack_weights
from probing.models.shared_states import SharedStates
from probing.runs import record
from probing.runs.folder import writing
from probing.store.frozen import EncoderChoice
from probing.terminal import Notes, messages, progress

Located = Inputs[LocateSetup, Corpus]
Blocks = tuple[int, ...]
Found = dict[str, Any]
"""Of one unit: each count for every version, and the answers of the first and the last version."""

_MOST_CHANGED, _LONGEST_TEXT = 20, 400
_UNRELATED = 0.7  # Two independent matrices of one size lie 1.4 of it apart.
_PIECES_A_WORD = 1.3


def compute(inputs: Located, job: Job) -> LocateResult:
    """A whole run."""
    settings, notes, (tuned, base) = inputs.setup.config, inputs.notes, inputs.models
    choice = EncoderChoice(tuned, settings.precision, settings.trainer.accelerator, notes)
    aligner, device = choice.aligner(settings.model.max_length), choice.device
    setting = Setting(
        tuned, inputs.setup.head, settings.behaviour, inputs.corpus, aligner, settings.seed, notes
    )
    with torch_settings(settings.trainer.threads):
        behaviour, model = load_behaviour(setting)
        with loading(base.checkpoint):
            graft = Graft(model, tuned.checkpoint, base, tuned.dtype)
        announce(device, precision := choice.chosen_precision, notes)
        changes = list(map(_weight_change, range(len(graft.moved)), graft.moved))
        _note_kinship(graft, notes)
        for part in (model, graft.base_stack, graft.twins):
            place(part, device)
        blocks = graft.parts.blocks(), graft.parts.blocks(graft.base_stack)
        if device.type == "cpu":
            pack_weights(torch.nn.ModuleList([*blocks[0], *blocks[1]]), precision)
        runner = Runner(behaviour, model, device, precision)
        versions = _versions(graft.parts.depth)
        found = _run(runner, graft, SharedStates(*blocks), versions, job.scratch / "units.jsonl")

    groups = behaviour.groups
    arrays = {key: np.array([x["counts"][key] for x in found], float) for key in found[0]["counts"]}
    counts = [
        by_group({k: x[:, n] for k, x in arrays.items()}, groups) for n in range(len(versions))
    ]
    change = next(x for x in measured(counts[0]) if x in CHANGES)
    by_unit = (arrays[change.name][:, -1] / arrays["decisions"][:, -1]).tolist()
    is_scored = arrays.get("targets", arrays["decisions"])[:, 0] > 0
    note_few_texts(list(compress(groups, is_scored)), "the data has", notes)
    with job.files() as folder:
        record.write_predictions(folder, "test", _lines(behaviour, found, change, by_unit))
    shared_by = _shared_by(counts[0], counts[-1])
    return job.result(
        LocateResult,
        precision,
        runner.encoded_pieces,
        intact=Outcome(**_outcome(counts[0])),
        reverts=[
            _revert(blocks, own, counts[0], counts[-1], shared_by)
            for blocks, own in zip(versions[1:], counts[1:], strict=True)
        ],
        shared_by=shared_by.name,
        weight_change=changes,
        most_changed=_most_changed(behaviour, found, change, by_unit),
    )


def forecast(inputs: Located) -> Forecast:
    """Nothing is stored."""
    settings = inputs.setup.config
    choice = EncoderChoice(inputs.models[0], settings.precision, settings.trainer.accelerator)
    depth, items = choice.architecture.blocks, inputs.corpus.test.examples
    words = sum(len(x.paragraph.split() if x.is_question else x.words) for x in items)
    paths = [_path(blocks, depth) for blocks in _versions(depth)]
    blocks = len({path[: end + 1] for path in paths for end in range(1, depth + 1)})
    return Forecast({}, 0, 0, words * _PIECES_A_WORD * choice.piece_seconds(blocks))


def _versions(depth: int) -> list[Blocks]:
    """From the intact model to the one that is all reverted."""
    found = {blocks for sweep in sweeps_of(depth).values() for blocks in sweep}
    return [(), *sorted(found, key=lambda blocks: (len(blocks), blocks))]


def _path(blocks: Blocks, depth: int) -> tuple[bool, ...]:
    return tuple(block in blocks for block in range(depth + 1))


def _run(
    runner: Runner, graft: Graft, shared: SharedStates, versions: Sequence[Blocks], log: Path
) -> list[Found]:
    behaviour, depth = runner.behaviour, graft.parts.depth

    def switch(blocks: Blocks) -> None:
        graft.revert(blocks)
        shared.path = _path(blocks, depth)

    if runner.can_share(shared, switch, [(), (depth,), tuple(range(depth // 2 + 1, depth + 1))]):
        shared.expect(_path(blocks, depth) for blocks in versions)
    found, units = _resumed(log), behaviour.units
    done, total = 0, sum(unit.pieces for n, unit in enumerate(units) if n not in found)
    with progress(f"Running {len(versions)} versions of the model") as update:
        for numbers in runner.batches(found):
            own, intact, counts = [units[number] for number in numbers], None, []
            batch = runner.collate(own)
            shared.forget()
            for blocks in versions:
                switch(blocks)
                output = runner.output(batch, intact)
                intact = intact or output
                counts.append(behaviour.counts(own, intact, output))
            assert intact
            new = {
                number: {
                    "counts": {key: [of[key][row] for of in counts] for key in counts[0]},
                    "answers": [intact.answers[row], output.answers[row]],
                }
                for row, number in enumerate(numbers)
            }
            with writing(log.parent):
                log.parent.mkdir(parents=True, exist_ok=True)
                with log.open("a", encoding="utf-8") as file:
                    file.write("\n" + json.dumps(new))
            found |= new
            update(done := done + sum(unit.pieces for unit in own), total, "")
    return [found[number] for number in range(len(units))]


def _resumed(log: Path) -> dict[int, Found]:
    """What a killed run had finished: a line for each batch, of which the last may be cut off."""
    found: dict[int, Found] = {}
    for line in log.read_bytes().splitlines() if log.is_file() else ():
        with suppress(ValueError):
            found |= {int(number): unit for number, unit in json.loads(line).items()}
    if found:
        messages.print(f"Resuming after {len(found):,} inputs")
    return found


def _relative(tensors: Sequence[Moved]) -> float | None:
    size = sum(x.size for x in tensors)
    return math.sqrt(sum(x.change for x in tensors) / size) if size else None


def _weight_change(block: int, tensors: Sequence[Moved]) -> WeightChange:
    parts = (
        [x for x in tensors if block and x.role == role] for role in ("attention", "feed_forward")
    )
    return WeightChange(block, _relative(tensors), *map(_relative, parts))


def _note_kinship(graft: Graft, notes: Notes) -> None:
    moved = _relative([x for block in graft.moved[1:] for x in block if x.role != "norm"]) or 0
    if moved > _UNRELATED:
        notes.add(
            "other_base",
            f"the blocks' matrices differ by {moved:.0%} of their size, far more than tuning moves "
            "them. If this is not the model's base, any reverted block simply breaks it.",
        )
    message = f"{graft.added_pieces:,} pieces are not in the base, and keep their tuned vectors."
    notes.add("added_pieces", message, graft.added_pieces)


def _outcome(counts: Counts) -> dict[str, Any]:
    metrics = measured(counts)
    values: dict[str, Any] = {metric.name: metric.of(counts) for metric in metrics}
    return values | {"intervals": intervals_of(metrics, {"": counts})[""]}


def _shared_by(intact: Counts, reverted: Counts) -> Metric:
    """The score, if reverting everything clearly harms it; otherwise the change of the output."""
    first = measured(intact)[0]
    ends = intervals_of([first], {"": intact}, {"": reverted})[""][first.name]
    if ends and min(map(first.oriented, ends)) > 0:
        return first
    return next(metric for metric in measured(intact) if metric in CHANGES)


def _revert(blocks: Blocks, counts: Counts, intact: Counts, reverted: Counts, by: Metric) -> Revert:
    scores = [metric for metric in measured(counts) if metric in SCORES]
    share, interval = _share(counts, intact, reverted, by)
    return Revert(
        blocks=list(blocks),
        **_outcome(counts),
        differences=intervals_of(scores, {"": counts}, {"": intact})[""],
        share=share,
        share_interval=interval,
    )


def _share(
    counts: Counts, intact: Counts, reverted: Counts, by: Metric
) -> tuple[float | None, list[float] | None]:
    """Return a revert's effect over that of reverting everything, and the interval of that."""
    part, whole = (Resampled.of(by, x) - Resampled.of(by, intact) for x in (counts, reverted))
    if not whole.score:
        return None, None
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = part.replicates / whole.replicates
    share = over_seeds([Resampled(part.score / whole.score + 0.0, ratios, part.units)])
    is_exact = any(
        all(np.array_equal(counts[key], other[key]) for key in counts)
        for other in (intact, reverted)
    )
    if share.ends is None or is_exact or by not in (ACCURACY, F1, UAS) or share.half_width() > 1e-9:
        return share.value, share.ends
    # If no text's score changed, no resample shows a change either. Yet up to 3 in n could.
    unseen = 3 / part.units / abs(whole.score)
    return share.value, [share.value - unseen, share.value + unseen]


def _most_changed(
    behaviour: Behaviour, found: Sequence[Found], change: Metric, by_unit: Sequence[float]
) -> list[Changed]:
    chosen: dict[str, Changed] = {}
    for number in sorted(range(len(found)), key=lambda n: change.oriented(by_unit[n])):
        if len(chosen) == _MOST_CHANGED or by_unit[number] == change.best:
            break
        unit = behaviour.units[number]
        text, said = behaviour.text(unit), behaviour.differences(unit, *found[number]["answers"])
        cut = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
        chosen.setdefault(text, Changed(cut, unit.pieces, by_unit[number], *said))
    return list(chosen.values())


def _lines(
    behaviour: Behaviour, found: Sequence[Found], change: Metric, by_unit: Sequence[float]
) -> Iterator[record.Record]:
    for unit, own, value in zip(behaviour.units, found, by_unit, strict=True):
        tuned, reverted = behaviour.differences(unit, *own["answers"])
        predicted = {change.name: value, "tuned": tuned, "reverted": reverted}
        yield {"text": behaviour.text(unit), "pieces": unit.pieces, "preds": predicted}
