"""Set up the frozen encoder of a run, and name it for the store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import torch

from probing import fingerprints
from probing.models import memory
from probing.models.alignment import Aligner, load_aligner
from probing.models.architecture import Architecture, describe
from probing.models.forward import Bf16Failure, FrozenEncoder
from probing.models.hardware import announce, choose_device, has_native_bf16, operations_a_second
from probing.models.model import Model
from probing.models.pooled import Input
from probing.models.precision import Trial, remembered, run_trial, trial_inputs
from probing.store.caching import FeatureRequest
from probing.store.store import VECTORS_VERSION
from probing.terminal import Notes

# A block multiplies each piece by about 12 D^2 weights, at two operations each.
_BLOCK_OPERATIONS = 24
_SHARE_OF_PEAK_SPEED = 0.9


@dataclass(frozen=True)
class EncoderChoice:
    """A model, and the precision and device in which it is to encode."""

    model: Model
    precision: str = "auto"
    accelerator: str = "auto"
    notes: Notes = field(default_factory=partial(Notes, silent=True), compare=False)
    deepest: int | None = None
    """The deepest layer that the run reads, if that is known."""
    is_settled: bool = False
    """Whether the precision is that of a stored probe, which must be repeated without a trial."""

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.accelerator, self.notes)

    @cached_property
    def chosen_precision(self) -> str:
        """`32` or `bf16`. The first time that a model could take bf16, this loads its weights."""
        if self.precision == "32" or self.is_settled:
            return self.precision
        if self.precision == "auto" and not has_native_bf16(self.device):
            return "32"
        objection = self.bf16_trial().objection
        if not objection:
            return "bf16"
        if self.precision == "bf16":
            raise Bf16Failure(
                f"precision=bf16 does not suit {self.model.name}: {objection}. Set precision=32."
            )
        self.notes.add("full_precision", f"{self.model.name} runs in float32: {objection}.")
        return "32"

    def bf16_trial(self) -> Trial:
        """Made once for each model and kind of device. A large model's stops at `deepest`."""
        blocks = deepest = self.architecture.blocks
        if self.deepest is not None and self.model.checkpoint.weights.size > 2 * memory.LARGE:
            deepest = max(self.deepest, 0)

        def run() -> Trial:
            encoder = FrozenEncoder(self.model, blocks, self.device, "bf16")
            encoder.hold_up_to(deepest)
            return run_trial(encoder, trial_inputs(self.aligner(None)), deepest)

        return remembered(
            [VECTORS_VERSION, self.model.fingerprints, self.device.type, deepest], run
        )

    @cached_property
    def architecture(self) -> Architecture:
        return describe(self.model.checkpoint)

    def aligner(self, max_length: int | None) -> Aligner:
        model = self.model
        return load_aligner(
            model.checkpoint, self.architecture, max_length, self.notes, model.chat_source
        )

    def build(self) -> FrozenEncoder:
        """Says where and how it will run. Its weights are loaded when they are first needed."""
        announce(self.device, self.chosen_precision, self.notes)
        return FrozenEncoder(
            self.model, self.architecture.blocks, self.device, self.chosen_precision
        )

    def request(self, sequences: Sequence[Input], layers: Sequence[int]) -> FeatureRequest:
        precision = self.chosen_precision
        key = fingerprints.of_values([VECTORS_VERSION, self.model.fingerprint, precision])[:24]
        name = f"{self.model.name}, precision {precision}"
        return FeatureRequest(key, name, sequences, layers, self.architecture.width)

    def piece_seconds(self, blocks: int) -> float:
        """Roughly, to encode one piece through that many blocks on this machine."""
        speed = operations_a_second(self.device, self.chosen_precision) * _SHARE_OF_PEAK_SPEED
        return _BLOCK_OPERATIONS * self.architecture.width**2 * blocks / speed


def in_one_precision(choices: Iterable[EncoderChoice]) -> list[EncoderChoice]:
    """Models that are compared all take float32 if one does, or rounding would pass for change."""
    found = list(choices)
    if len({choice.chosen_precision for choice in found}) == 1:
        return found
    return [replace(choice, precision="32") for choice in found]
