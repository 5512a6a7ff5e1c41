"""Run the online code for an edge run, keep its progress on disk, and build its records."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np
from torch import Tensor

from probing import tensor_files
from probing.analyses.analysis import Inputs
from probing.analyses.edge.optional_results import Block, Code, LossData
from probing.analyses.edge.result import EdgeSetup
from probing.data.batches import TargetTable
from probing.data.corpus import Corpus
from probing.metrics.loss_data import level_of
from probing.metrics.metric import LOSS
from probing.probes.online_code import CodedBlock, Transmission, online_code, shuffle_sentences
from probing.probes.protocol import Dataset, OnCheck, TargetProbe, Tensors
from probing.runs.folder import writing
from probing.runs.result import as_record
from probing.terminal import messages

_USUAL_EPSILONS = (1.0, 0.5, 0.25, 0.1)


def fit_with_online_code(
    probe: TargetProbe,
    inputs: Inputs[EdgeSetup, Corpus],
    data: Mapping[str, Dataset[TargetTable]],
    scratch: Path,
    on_check: OnCheck,
) -> list[Code]:
    """Code the training labels block by block, and then fit the probe on all of them.

    Return each view's code. A killed run resumes from the blocks that `scratch` holds.
    """
    options = inputs.setup.config.mdl
    train, dev = data["train"], data["dev"]
    transmission = _transmission(inputs, train.table)

    progress = Progress(scratch)
    blocks, last_tensors = progress.load()
    if blocks:
        messages.print(f"Resuming at MDL block {len(blocks) + 2} of {len(transmission.cuts)}")
    for coded in online_code(
        probe,
        transmission,
        dev,
        strict=options.strict,
        warm_start=options.warm_start,
        blocks_done=len(blocks),
        last_tensors=last_tensors,
    ):
        blocks.append(_block_records(coded))
        if options.warm_start:
            last_tensors = [fit.tensors for fit in coded.fits]
        progress.save(blocks, last_tensors)

    capped = sum(not block.converged for by_view in blocks for block in by_view)
    inputs.notes.add(
        "hit_step_cap",
        f"{capped} probes of MDL blocks stopped at their cap of steps, "
        "so the code may be too long.",
        capped,
    )

    probe.fit(train, dev, on_check=on_check, warm_start=last_tensors)
    data_bits = transmission.probe_bits(probe, Dataset(train.features, transmission.table))
    dev_losses = [probe.objective.score(logits, dev.table).loss for logits in probe.logits(dev)]
    epsilons = options.epsilon or _USUAL_EPSILONS
    frequency_bits = transmission.frequency_bits()
    uniform_bits = transmission.uniform_bits(len(transmission.table))
    codes = []
    for view in range(len(probe.views)):
        view_blocks = [_first_block(transmission), *(by_view[view] for by_view in blocks)]
        codelength = sum(block.bits for block in view_blocks)
        code = Code(
            codelength_bits=codelength,
            uniform_bits=uniform_bits,
            compression=uniform_bits / codelength,
            label_frequency_bits=frequency_bits,
            data_bits=data_bits[view],
            model_bits=codelength - data_bits[view],
            cuts=list(transmission.cuts),
            blocks=view_blocks,
            loss_data=_loss_data(view_blocks, dev_losses[view], transmission.loss_terms, epsilons),
        )
        codes.append(code)
    return codes


class Progress:
    """The file in which an unfinished run keeps the blocks that it has coded."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / "blocks.safetensors"

    def load(self) -> tuple[list[list[Block]], list[Tensors]]:
        """Return each coded block's record for each view, and each view's tensors for a warm start.

        A file that is missing or cannot be read counts as no progress.
        """
        try:
            tensors, metadata = tensor_files.read(self._path)
            blocks = msgspec.json.decode(metadata["blocks"], type=list[list[Block]])
        except (OSError, ValueError, KeyError):
            return [], []
        by_view: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            view, _, name = key.partition("/")
            by_view.setdefault(int(view), {})[name] = tensor.clone()
        return blocks, [by_view[view] for view in sorted(by_view)]

    def save(self, blocks: list[list[Block]], last_tensors: Sequence[Tensors]) -> None:
        """Replace the file with these blocks and tensors."""
        tensors = {}
        for view, view_tensors in enumerate(last_tensors):
            for name, tensor in view_tensors.items():
                tensors[f"{view}/{name}"] = tensor
        with writing(self._path.parent):
            tensor_files.write(self._path, tensors, {"blocks": json.dumps(as_record(blocks))})


def _transmission(inputs: Inputs[EdgeSetup, Corpus], train: TargetTable) -> Transmission:
    """Put the training targets in the order that the run's seed gives."""
    setup, corpus = inputs.setup, inputs.corpus
    assert setup.mdl
    # A copy of a text that an earlier block holds would cost almost no bits.
    by_unit = corpus.codes_by_unit and not np.array_equal(train.unit, train.sentence)
    if by_unit:
        train = replace(train, sentence=train.unit)
    shuffled = shuffle_sentences(train, setup.config.seed)
    return Transmission(shuffled, setup.mdl.cuts, corpus.multi_label, by_unit)


def _first_block(transmission: Transmission) -> Block:
    """Return the record of the first block, which is sent in the uniform code."""
    targets = len(transmission.first_block)
    bits = transmission.uniform_bits(targets)
    return Block(seen_sentences=0, targets=targets, bits=bits, bits_per_target=bits / targets)


def _block_records(coded: CodedBlock) -> list[Block]:
    """Return a coded block's record for each view."""
    return [
        Block(
            seen_sentences=coded.seen_sentences,
            targets=coded.targets,
            bits=bits,
            bits_per_target=bits / coded.targets,
            converged=fit.converged,
            dev=dev_metrics,
        )
        for bits, dev_metrics, fit in zip(coded.bits, coded.dev_metrics, coded.fits, strict=True)
    ]


def _loss_data(
    blocks: Sequence[Block], final_loss: float, loss_terms: int, epsilons: Sequence[float]
) -> LossData:
    """Return the dev loss, in bits a target, against the number of training targets.

    Each block's probe has learned from the blocks before it, and the final one from all.
    """
    sizes = list(accumulate(block.targets for block in blocks))
    losses = [(block.dev or {})[LOSS.name] or 0 for block in blocks[1:]] + [final_loss]
    bits = [loss * loss_terms / math.log(2) for loss in losses]
    return LossData(sizes, bits, [level_of(sizes, bits, epsilon) for epsilon in epsilons])
