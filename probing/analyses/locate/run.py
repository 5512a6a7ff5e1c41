"""A `locate` run from top to bottom: revert blocks to the base's, and measure what changes."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from probing.analyses.analysis import Forecast, Inputs, Job
from probing.analyses.locate.examples import ComparedExample, most_changed, prediction_records
from probing.analyses.locate.result import (
    LocateResult,
    LocateSetup,
    RoleChange,
    WeightChange,
    sweeps_of,
)
from probing.analyses.locate.shares import choose_share_measure, outcome_of, revert_of, role_change
from probing.analyses.scoring import Scorer
from probing.data.corpus import Corpus
from probing.data.units import note_few_texts
from probing.metrics.behaviour import CHANGES, available_measures, sum_by_unit
from probing.models.conversation_pairs import require_shared_ids
from probing.models.conversations import ROLES
from probing.models.graft import Graft, TensorChange
from probing.models.hardware import announce, torch_settings
from probing.models.loading import loading
from probing.models.shared_states import Version
from probing.models.tokenizer import load_tokenizer
from probing.runs import record
from probing.runs.folder import writing
from probing.runs.progress import verified_json, with_checksum
from probing.store.encoder_choice import EncoderChoice
from probing.terminal import Notes, messages

LocateInputs = Inputs[LocateSetup, Corpus]
Blocks = tuple[int, ...]

_UNRELATED_CHANGE = 0.7  # Two independent matrices of one size lie 1.4 of that size apart.
_TOKENS_A_WORD = 1.3


class _ExampleScores(TypedDict):
    """What all the versions gave for one example. It is written as JSON, to resume from."""

    counts: dict[str, list[float]]
    """Each count has one value for each version."""
    answers: list[list[Any]]
    """Those of the intact model, and those with every block reverted."""


def compute(inputs: LocateInputs, job: Job) -> LocateResult:
    """Score the tuned model with each block, prefix and suffix of blocks reverted to the base's."""
    setup, notes = inputs.setup, inputs.notes
    settings = setup.config
    tuned, base = inputs.models
    choice = EncoderChoice(tuned, settings.precision, settings.trainer.accelerator, notes)
    aligner = choice.aligner(settings.model.max_length)
    device = choice.device
    if inputs.corpus.has_conversations:
        base_tokenizer = load_tokenizer(base.checkpoint, Notes(silent=True))
        require_shared_ids(base_tokenizer, aligner.tokenizer, (base.name, tuned.name))

    with torch_settings(settings.trainer.threads):
        scorer = Scorer(
            tuned, setup.head, settings.behaviour, inputs.corpus, aligner, settings.seed, notes
        )
        scorer = scorer.reading(settings.task.tokens)
        with loading(base.checkpoint):
            graft = Graft(scorer.transformer, tuned.checkpoint, base, tuned.dtype)
        precision = choice.chosen_precision
        announce(device, precision, notes)
        _note_doubts_about_the_base(graft, notes)

        runner = scorer.run_on(device, precision)
        runner.add_replacements(graft.base_stack, graft.twins)
        scorer.check_numbered_labels()
        reverted_blocks = _blocks_to_revert(runner.depth)
        versions = [_reverted_version(graft, blocks) for blocks in reverted_blocks]
        scores = _score_examples(scorer, versions, job.scratch / "examples.jsonl")
        roles = _score_roles(scorer, versions[-1]) if scorer.has_roles else None

    by_example = {  # [examples, versions]
        name: np.array([example["counts"][name] for example in scores], dtype=float)
        for name in scores[0]["counts"]
    }
    by_version = [
        sum_by_unit({name: values[:, column] for name, values in by_example.items()}, scorer.units)
        for column in range(len(versions))
    ]
    intact, all_reverted = by_version[0], by_version[-1]
    has_targets = by_example.get("targets", by_example["decisions"])[:, 0] > 0
    note_few_texts(np.array(scorer.units)[has_targets].tolist(), "the data has", notes)

    change_measure = next(metric for metric in available_measures(intact) if metric in CHANGES)
    changes = by_example[change_measure.name][:, -1] / by_example["decisions"][:, -1]
    examples = [
        ComparedExample(encoded, change, *example["answers"])
        for encoded, change, example in zip(scorer.encoded, changes.tolist(), scores, strict=True)
    ]
    with job.files() as folder:
        lines = prediction_records(scorer.head, examples, change_measure)
        record.write_predictions(folder, "test", lines)

    share_measure = choose_share_measure(intact, all_reverted)
    return job.result(
        LocateResult,
        precision,
        runner.encoded_pieces,
        intact=outcome_of(intact),
        reverts=[
            revert_of(blocks, counts, intact, all_reverted, share_measure)
            for blocks, counts in zip(reverted_blocks[1:], by_version[1:], strict=True)
        ],
        shared_by=share_measure.name,
        weight_change=[_weight_change(block, tensors) for block, tensors in enumerate(graft.moved)],
        most_changed=most_changed(scorer.head, examples, change_measure),
        roles=roles,
    )


def forecast(inputs: LocateInputs) -> Forecast:
    """Estimate the run's time. It stores no activations."""
    settings = inputs.setup.config
    choice = EncoderChoice(inputs.models[0], settings.precision, settings.trainer.accelerator)
    depth = choice.architecture.blocks
    examples = inputs.corpus.test.examples
    words = sum(len(text.split()) for example in examples for text in example.typed_texts)
    # Versions that agree up to a block share its output, so it is run once for all of them.
    distinct_blocks = {
        (block, tuple(below for below in reverted if below <= block))
        for reverted in _blocks_to_revert(depth)
        for block in range(1, depth + 1)
    }
    return Forecast(
        {}, 0, 0, words * _TOKENS_A_WORD * choice.seconds_per_token(len(distinct_blocks))
    )


def _blocks_to_revert(depth: int) -> list[Blocks]:
    """Return the reverted blocks of each version, from none of them to all of them."""
    distinct = {blocks for sweep in sweeps_of(depth).values() for blocks in sweep}
    return [(), *sorted(distinct, key=lambda blocks: (len(blocks), blocks))]


def _reverted_version(graft: Graft, blocks: Blocks) -> Version:
    """Return the version of the tuned model that has the base's weights in these blocks."""
    return Version(dict.fromkeys(blocks, "base"), partial(_reverting, graft, blocks))


@contextmanager
def _reverting(graft: Graft, blocks: Blocks) -> Iterator[None]:
    """Give these blocks the base's weights, and put the tuned ones back on leaving."""
    graft.revert(blocks)
    try:
        yield
    finally:
        graft.revert(())


def _score_examples(scorer: Scorer, versions: Sequence[Version], log: Path) -> list[_ExampleScores]:
    """Score every version on each example. Each batch is added to `log`, to resume from."""
    finished = _read_log(log)
    title = f"Running {len(versions)} versions of the model"
    for indices, scores in scorer.score_batches(versions, title, skip=set(finished)):
        batch: dict[int, _ExampleScores] = {}
        for row, index in enumerate(indices):
            counts = {
                name: [version[name][row] for version in scores.counts] for name in scores.counts[0]
            }
            answers = [scores.intact_answers[row], scores.last_answers[row]]
            batch[index] = {"counts": counts, "answers": answers}
        with writing(log.parent):
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("a", encoding="utf-8") as file:
                file.write("\n" + with_checksum(batch))
        finished |= batch
    return [finished[index] for index in range(len(scorer.encoded))]


def _score_roles(scorer: Scorer, all_reverted: Version) -> dict[str, RoleChange]:
    """Measure the whole effect on the tokens of each role that the conversations have."""
    changes = {}
    for role in ROLES:
        role_scorer = scorer.restricted_to([role])
        if role_scorer.encoded:
            counts = role_scorer.score([Version(), all_reverted], f"Scoring {role} tokens")
            changes[role] = role_change(*counts)
    return changes


def _read_log(log: Path) -> dict[int, _ExampleScores]:
    """Return what a killed run had finished. A line is a batch, and may be cut off or damaged."""
    if not log.is_file():
        return {}
    finished: dict[int, _ExampleScores] = {}
    for line in log.read_bytes().splitlines():
        with suppress(ValueError):
            batch = json.loads(verified_json(line))
            finished |= {int(index): scores for index, scores in batch.items()}
    if finished:
        messages.print(f"Resuming after {len(finished):,} inputs")
    return finished


def _relative_change(tensors: Sequence[TensorChange]) -> float | None:
    """Return the norm of the tensors' change over their norm in the base, if they have one."""
    size = sum(tensor.size for tensor in tensors)
    return math.sqrt(sum(tensor.change for tensor in tensors) / size) if size else None


def _weight_change(block: int, tensors: Sequence[TensorChange]) -> WeightChange:
    """Measure how far a block's weights have moved, in all and in each of its sublayers."""
    if block == 0:  # The embeddings have no sublayers.
        return WeightChange(block, _relative_change(tensors), None, None)
    return WeightChange(
        block,
        _relative_change(tensors),
        _relative_change([tensor for tensor in tensors if tensor.role == "attention"]),
        _relative_change([tensor for tensor in tensors if tensor.role == "feed_forward"]),
    )


def _note_doubts_about_the_base(graft: Graft, notes: Notes) -> None:
    """Add a note if the base seems unrelated to the tuned model, or lacks some of its tokens."""
    matrices = [tensor for block in graft.moved[1:] for tensor in block if tensor.role != "norm"]
    change = _relative_change(matrices) or 0
    if change > _UNRELATED_CHANGE:
        notes.add(
            "other_base",
            f"the blocks' matrices differ by {change:.0%} of their size, far more than tuning "
            "moves them. If this is not the model's base, any reverted block simply breaks it.",
        )
    message = (
        f"{graft.added_token_count:,} tokens are not in the base, and keep their tuned embeddings."
    )
    notes.add("added_pieces", message, graft.added_token_count)
