"""Measure how far bf16 moves a model's vectors, and choose the precision by that."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from probing import atomic, environment, fingerprints
from probing.models.alignment import Aligner
from probing.models.forward import Bf16Failure, FrozenEncoder, PieceIds

LARGEST_ERROR = 0.05
"""In standard deviations of a coordinate. Noise of this size is 0.25% of the vectors' variance."""

_TEXT = """\
The ferry left the harbour an hour late , because fog had settled over the bay .
She told her brother that the old bridge would be closed until March .
Why do cats sleep so much , and what do they dream of ?
Prices rose by 4.5 percent in 2019 , although wages hardly moved .
I ca n't believe how good the soup was , so we will be back next week !
After the vote , the council promised to build three new schools in Lisbon .
Please send me the revised contract before Friday 's meeting .
Enzymes lower the energy that a chemical reaction needs in order to start .
He opened the door slowly , looked around , and saw nobody there .
The team that won last year has lost five of its six games .
If the printer stops again , unplug it and wait for thirty seconds .
Honestly , the film was far too long and its ending made no sense ."""


@dataclass(frozen=True)
class Trial:
    """What bf16 did to a model on the fixed text."""

    error: float | None
    """See `relative_error`; of the worst layer. None if the model failed in bf16."""

    @property
    def objection(self) -> str | None:
        """Why bf16 does not suit the model, if it does not."""
        if self.error is None:
            return "it fails in bf16"
        if self.error > LARGEST_ERROR:
            return f"bf16 moves its vectors by {self.error:.2g} of their spread"
        return None


def relative_error(coarse: Tensor, exact: Tensor) -> float:
    """The root mean square difference of vectors [T, D], in each coordinate's standard deviations.

    A cosine would hide it where all vectors share a large offset.
    """
    variance = exact.double().var(dim=0)
    squared = (coarse - exact).double().square().mean(dim=0)
    varies = variance > 0
    return float((squared[varies] / variance[varies]).mean().sqrt()) if varies.any() else 0.0


def trial_inputs(aligner: Aligner) -> list[PieceIds]:
    """The fixed text, as a model reads it."""
    aligned = aligner.align(line.split() for line in _TEXT.splitlines())
    return [(*aligner.prefix, *text.ids[: aligner.capacity], *aligner.suffix) for text in aligned]


def run_trial(encoder: FrozenEncoder, sequences: Sequence[PieceIds], deepest: int) -> Trial:
    """Encode in both precisions, with one copy of the weights."""
    layers = range(deepest + 1)
    batches = [[sequences[index] for index in batch] for batch in encoder.batches(sequences)]
    lengths = [len(sequence) for batch in batches for sequence in batch]

    def vectors(precision: str) -> list[Tensor]:
        encoder.precision = precision
        of_layers = zip(*(encoder(batch, layers) for batch in batches), strict=True)
        # A decoder's first vector is so long that it would pass for spread.
        return [_without_first(parts, lengths) for parts in of_layers]

    exact = vectors("32")
    try:
        return Trial(max(map(relative_error, vectors("bf16"), exact)))
    except Bf16Failure:
        return Trial(None)


def remembered(determinants: Sequence[object], run: Callable[[], Trial]) -> Trial:
    """So that a run whose features are stored loads no weights."""
    name = fingerprints.of_values([_TEXT, *determinants])[:24]
    path = environment.cache_dir() / "precision" / f"{name}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        error = json.loads(path.read_bytes())["error"]
        return Trial(None if error is None else float(error))
    trial = run()
    with suppress(OSError):  # A read-only cache only costs the next run another trial.
        atomic.write_text(path, json.dumps(asdict(trial)))
    return trial


def _without_first(batches: Sequence[Tensor], lengths: Sequence[int]) -> Tensor:
    return torch.cat([vectors[1:] for vectors in torch.cat(list(batches)).cpu().split(lengths)])
